package main

import (
	"bufio"
	"strconv"

	"github.com/twmb/franz-go/pkg/kgo"
)

// field appends one part of a record to a line.
type field func(line []byte, r *kgo.Record) []byte

var fields = map[string]field{
	"partition": func(line []byte, r *kgo.Record) []byte { return strconv.AppendInt(line, int64(r.Partition), 10) },
	"offset":    func(line []byte, r *kgo.Record) []byte { return strconv.AppendInt(line, r.Offset, 10) },
	"key":       func(line []byte, r *kgo.Record) []byte { return append(line, r.Key...) },
	"value":     func(line []byte, r *kgo.Record) []byte { return append(line, r.Value...) },
	"time": func(line []byte, r *kgo.Record) []byte {
		return r.Timestamp.UTC().AppendFormat(line, "2006-01-02T15:04:05.000Z")
	},
	"headers": func(line []byte, r *kgo.Record) []byte {
		for i, h := range r.Headers {
			if i > 0 {
				line = append(line, ',')
			}
			line = append(append(append(line, h.Key...), '='), h.Value...)
		}
		return line
	},
}

// printer writes each record as a line of fields with tabs between them.
type printer struct {
	out    *bufio.Writer
	fields []field
}

func newPrinter(out *bufio.Writer, names []string) (*printer, error) {
	p := &printer{out: out}
	for _, name := range names {
		f, err := choose("print", name, fields)
		if err != nil {
			return nil, err
		}
		p.fields = append(p.fields, f)
	}
	return p, nil
}

func (p *printer) print(r *kgo.Record) {
	line := p.out.AvailableBuffer()
	for i, f := range p.fields {
		if i > 0 {
			line = append(line, '\t')
		}
		line = f(line, r)
	}
	_, _ = p.out.Write(append(line, '\n')) // Flush repeats the error
}
