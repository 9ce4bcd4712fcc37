package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// producer is one run of the produce command.
type producer struct {
	cluster
	separator   string
	headerPairs []string
	partition   int32
	codec, acks string
	maxBytes    int32

	template  kgo.Record
	delivered atomic.Int64
}

func newProduce() *cobra.Command {
	p := new(producer)
	cmd := &cobra.Command{
		Use:   "produce TOPIC",
		Short: "Write each line of standard input to a topic",
		Example: `  echo hello | millrace produce orders
  millrace produce prices --key-separator : --codec zstd -H source=import < prices.txt`,
		Args: expect(cobra.ExactArgs(1)),
		RunE: p.run,
	}
	p.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&p.separator, "key-separator", "K", "", "split each line into key and value at the first of these; an empty value is a tombstone")
	flags.StringArrayVarP(&p.headerPairs, "header", "H", nil, "a header for every record, as KEY=VALUE (repeatable)")
	flags.Int32VarP(&p.partition, "partition", "p", -1, "the partition to write to; -1 chooses by key, as Java clients do")
	flags.StringVarP(&p.codec, "codec", "z", "none", "none, gzip, snappy, lz4 or zstd")
	flags.StringVar(&p.acks, "acks", "all", "who must store a record before it counts as written: all, 1 or 0")
	flags.Int32Var(&p.maxBytes, "max-bytes", 1<<20, "the largest batch to send, and so the longest line")
	return cmd
}

func (p *producer) options() ([]kgo.Opt, error) {
	codec, err := choose("codec", p.codec, map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
		"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	})
	if err != nil {
		return nil, err
	}
	options, err := choose("acks", p.acks, map[string][]kgo.Opt{
		"all": {kgo.AllowIdempotentProduceCancellation()}, // or a dead broker would hold the last batch for ever
		"1":   {kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite()},
		"0":   {kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite()},
	})
	if p.partition != -1 {
		options = append(options, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	}
	return append(options, kgo.ProducerBatchCompression(codec), kgo.ProducerBatchMaxBytes(p.maxBytes),
		kgo.MaxBufferedBytes(16*int(p.maxBytes)), kgo.RecordDeliveryTimeout(p.timeout)), err
}

func (p *producer) run(cmd *cobra.Command, args []string) error {
	options, err := p.options()
	if err != nil {
		return err
	}
	p.template = kgo.Record{Topic: args[0], Partition: p.partition}
	for _, pair := range p.headerPairs {
		key, value, err := splitPair(pair)
		if err != nil {
			return err
		}
		p.template.Headers = append(p.template.Headers, kgo.RecordHeader{Key: key, Value: []byte(value)})
	}
	err = p.administer(cmd.Context(), func(a admin) error {
		_, err := a.topic(args[0], max(p.partition, 0))
		return err
	})
	if err != nil {
		return err
	}
	client, err := p.client(options...)
	if err != nil {
		return err
	}
	defer client.Close()

	// The input has a goroutine of its own so that a failure is reported while it is waiting for a line.
	reading, stop := context.WithCancel(cmd.Context())
	defer stop()
	failures := make(chan error, 1)
	fail := func(line int, err error) {
		select {
		case failures <- lineError(line, err):
		default:
		}
		stop()
	}
	go func() {
		defer stop()
		p.send(reading, client, bufio.NewReaderSize(cmd.InOrStdin(), 64<<10), fail)
	}()
	<-reading.Done()
	if err := client.Flush(cmd.Context()); err != nil {
		return err
	}
	select {
	case err := <-failures:
		return fmt.Errorf("%w (records written: %d)", err, p.delivered.Load())
	default:
		return nil
	}
}

// send produces the lines of input until it ends or reading is cancelled.
func (p *producer) send(reading context.Context, client *kgo.Client, input *bufio.Reader, fail func(line int, err error)) {
	delivery := context.WithoutCancel(reading)
	for n := 1; ; n++ {
		record, err := p.readRecord(input)
		if errors.Is(err, io.EOF) || reading.Err() != nil {
			return
		} else if err != nil {
			fail(n, err)
			return
		}
		client.Produce(delivery, record, func(_ *kgo.Record, err error) {
			if err != nil {
				fail(n, err)
			} else {
				p.delivered.Add(1)
			}
		})
	}
}

func lineError(line int, err error) error {
	switch {
	case errors.Is(err, kerr.MessageTooLarge):
		return fmt.Errorf("line %d is too large, or its batch is; shorten it, or raise --max-bytes and the topic's max.message.bytes", line)
	case errors.Is(err, kerr.InvalidRecord):
		return fmt.Errorf("line %d was refused as an invalid record; a compacted topic needs keys, so use --key-separator", line)
	default:
		return fmt.Errorf("line %d: %w", line, err)
	}
}

func (p *producer) readRecord(input *bufio.Reader) (*kgo.Record, error) {
	line, err := readLine(input, int(p.maxBytes))
	if err != nil {
		return nil, err
	}
	record := p.template
	record.Value = line
	if p.separator != "" {
		var found bool
		if record.Key, record.Value, found = bytes.Cut(line, []byte(p.separator)); !found {
			return nil, fmt.Errorf("the key separator %q is missing", p.separator)
		}
		if len(record.Value) == 0 {
			record.Value = nil
		}
	}
	return &record, nil
}

// readLine returns a copy of the next line, never nil, without its LF or CRLF.
func readLine(input *bufio.Reader, limit int) ([]byte, error) {
	line := []byte{}
	for more := true; more; {
		piece, isPrefix, err := input.ReadLine()
		if errors.Is(err, io.EOF) && len(line) > 0 {
			break
		} else if err != nil {
			return nil, err
		}
		if line, more = append(line, piece...), isPrefix; len(line) > limit {
			return nil, kerr.MessageTooLarge
		}
	}
	return line, nil
}
