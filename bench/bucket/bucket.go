// Package bucket runs the benchmark's S3 server on loopback, as slow for each request as a real one. It is a process of
// its own, so that it shares no scheduler, collector or memory limit with the load or the broker.
//
// A Bucket is for one goroutine at a time. The server ends when the process that started it does.
package bucket

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"millrace/tiered/objstore"
)

// Each request waits Delay for its first byte, and then moves Rate bytes a second.
const (
	Delay = 30 * time.Millisecond
	Rate  = 80e6
)

// Command is the argument with which the running program must call Serve. The mode follows it.
const Command = "serve-bucket"

// Plain GETs are enough to fill a core, each as large as the broker's largest.
const (
	plainGets     = 32
	plainGetBytes = 8 << 20
)

// Mode says what becomes of large objects.
type Mode string

const (
	// Keep holds them in memory.
	Keep Mode = "keep"
	// Sink counts and drops them. Its server runs only while its core is otherwise idle, so the load never waits for it.
	Sink Mode = "sink"
)

// Bucket is a running server.
type Bucket struct {
	greeting
	cmd       *exec.Cmd
	questions io.WriteCloser
	answers   *json.Decoder
}

type question struct{ Folder string }

// Traffic is what has reached the server.
type Traffic struct {
	objstore.Counts
	Arrivals []time.Time // of the GETs since it was last asked
	Sunk     int64       // bytes dropped of the keys in the folder that was asked about
}

// Start runs a server on the caller's cores.
func Start(mode Mode) (*Bucket, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	b := &Bucket{cmd: exec.Command(self, Command, string(mode))}
	if mode == Sink {
		b.cmd = exec.Command("chrt", append([]string{"--idle", "0"}, b.cmd.Args...)...)
	}
	b.cmd.Env, b.cmd.Stderr = append(os.Environ(), "AWS_EC2_METADATA_DISABLED=true"), os.Stderr
	in, inErr := b.cmd.StdinPipe()
	out, outErr := b.cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr, b.cmd.Start()); err != nil {
		return nil, fmt.Errorf("start the S3 server: %w", err)
	}
	b.questions, b.answers = in, json.NewDecoder(out)
	if err := b.answers.Decode(&b.greeting); err != nil {
		return nil, fmt.Errorf("start the S3 server: %w", errors.Join(err, b.Close()))
	}
	return b, nil
}

// Pid is the server's process.
func (b *Bucket) Pid() int { return b.cmd.Process.Pid }

// Close returns once the server has ended.
func (b *Bucket) Close() error { return errors.Join(b.questions.Close(), b.cmd.Wait()) }

// Traffic asks the server. The folder is a name at any depth, such as a topic's id.
func (b *Bucket) Traffic(folder string) (t Traffic, err error) {
	if err = json.NewEncoder(b.questions).Encode(question{folder}); err == nil {
		err = b.answers.Decode(&t)
	}
	if err != nil {
		return t, fmt.Errorf("ask the S3 server for its counts: %w", err)
	}
	return t, nil
}

// RoundTrips is the longest chain of GETs, each begun after the one before could have answered, that could have ended by then.
func (t Traffic) RoundTrips(by time.Time) (trips int) {
	var free time.Time
	for _, at := range t.Arrivals {
		if answered := at.Add(Delay); !at.Before(free) && !answered.After(by) {
			trips, free = trips+1, answered
		}
	}
	return trips
}

// PlainGets reads all the data objects with parallel ranged GETs, and returns the bytes a second.
func (b *Bucket) PlainGets(ctx context.Context) (float64, error) {
	store, err := objstore.Open(b.Options)
	if err != nil {
		return 0, err
	}
	defer store.Close()
	defer context.AfterFunc(ctx, store.Close)()
	objects, err := store.List("")
	if err != nil {
		return 0, err
	}
	type piece struct {
		key       string
		at, bytes int64
	}
	var pieces []piece
	var total int64
	for _, o := range objects {
		for at := int64(0); at < o.Size && strings.HasSuffix(o.Key, ".data"); at += plainGetBytes {
			bytes := min(plainGetBytes, o.Size-at)
			pieces, total = append(pieces, piece{o.Key, at, bytes}), total+bytes
		}
	}
	var taken atomic.Int64
	var readers sync.WaitGroup
	errs := make([]error, plainGets)
	// The bytes are not looked at, but each reader needs its own pages, touched before the clock starts.
	buffers := make([]byte, plainGets*plainGetBytes)
	for i := 0; i < len(buffers); i += os.Getpagesize() {
		buffers[i] = 1
	}
	began := time.Now()
	for i := range errs {
		readers.Go(func() {
			for n := taken.Add(1); n <= int64(len(pieces)) && errs[i] == nil; n = taken.Add(1) {
				p := pieces[n-1]
				errs[i] = store.ReadAt(p.key, buffers[i*plainGetBytes:][:p.bytes], p.at)
			}
		})
	}
	readers.Wait()
	return float64(total) / time.Since(began).Seconds(), errors.Join(errs...)
}
