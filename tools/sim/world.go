package main

import (
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"log/slog"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/clock"
	"millrace/shard/config"
)

// The kinds of failure.
var (
	errLost    = errors.New("data was lost")
	errWrong   = errors.New("an answer is wrong")
	errRefused = errors.New("a start was refused")
	errStalled = errors.New("progress stalled")
	errUnsafe  = errors.New("a rule of Raft was broken")
	errNervous = errors.New("a brief stall caused an election")
)

// violation is the panic that ends a history.
type violation struct{ error }

func require(ok bool, kind error, format string, facts ...any) {
	if !ok {
		panic(violation{fmt.Errorf("%w: %w", kind, fmt.Errorf(format, facts...))})
	}
}

// noise is what values are cut from.
var noise = func() []byte {
	b := make([]byte, 2*largestValue)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // it never fails
	return b
}()

// world is what both kinds of history have: chance, time, the clients, and what those were promised.
type world struct {
	options
	counts
	ledger
	rand      *rand.Rand
	clock     *clock.Manual
	skew      time.Duration // the furthest that any node's clock has been ahead
	digest    hash.Hash32   // of the trace and the responses
	producers []*producer
	service   service
}

// service is the brokers, as a reader needs them.
type service interface {
	// query waits for the answer of a partition's leader. It returns nil if the boot ends first.
	query(p *partition, req kmsg.Request) kmsg.Response
	// excuse requires that there is a reason for an error.
	excuse(p *partition, api string, code int16)
}

type result struct {
	counts counts
	digest uint32
	err    error
}

func runHistory(seed uint64, o options) (r result) {
	w := &world{options: o, rand: rand.New(rand.NewPCG(seed, 0)), clock: &clock.Manual{Time: time.Unix(1_800_000_000, 0)},
		digest: crc32.NewIEEE(), ledger: ledger{producerIDs: map[int64]bool{}}}
	if w.counts[seeds] = 1; o.trace != nil {
		slog.SetDefault(slog.New(slog.NewTextHandler(o.trace, &slog.HandlerOptions{Level: slog.LevelDebug, ReplaceAttr: w.stamp})))
	}
	defer func() {
		r.counts, r.digest = w.counts, w.digest.Sum32()
		if cause := recover(); cause != nil {
			r.err = w.explain(seed, cause)
		}
	}()
	if o.cluster {
		runCluster(w)
	} else {
		runNode(w)
	}
	return r
}

func (w *world) explain(seed uint64, cause any) error {
	v, ok := cause.(violation)
	if !ok {
		v.error = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
	}
	command := fmt.Sprintf("go run ./tools/sim --seed %d --trace", seed)
	if w.tier {
		command += " --tier"
	} else if w.cluster {
		command += " --cluster"
	}
	if w.noFlush {
		command += " --no-flush"
	}
	return fmt.Errorf("seed %d, at %s: %w\nreplay it with: %s", seed, w.timeOfDay(), v.error, command)
}

// loadSettings adds to the settings that every node has.
func loadSettings(settings ...string) *config.Broker {
	cfg, err := config.Load("", slices.Concat(settings, []string{
		"log.retention.check.interval.ms=700", "log.cleaner.backoff.ms=300", "log.cleaner.min.cleanable.ratio=0.1",
		"offsets.topic.num.partitions=1", "log.roll.ms=4000", fmt.Sprint("log.cleaner.delete.retention.ms=", tombstoneLife.Milliseconds()),
	}))
	if err != nil {
		panic(err)
	}
	return cfg
}

var logDirs = []string{"/data/a", "/data/b", "/data/more/c"}

// each stands in for the threads of a recovery.
func (w *world) each(n int, work func(int) error) (err error) {
	for _, i := range w.rand.Perm(n) {
		err = errors.Join(err, work(i))
	}
	return err
}

// note adds a line to the trace. Without one, the digest takes the time and the format, which is much cheaper.
func (w *world) note(format string, facts ...any) {
	var buf [128]byte
	at := w.clock.Now().Nanosecond()
	_, _ = w.digest.Write(append(append(buf[:0], byte(at), byte(at>>8), byte(at>>16), byte(at>>24)), format...)) // it never fails
	if w.trace != nil {
		fmt.Fprintf(w.trace, w.timeOfDay()+" "+format+"\n", facts...)
	}
}

func (w *world) timeOfDay() string { return w.clock.Now().Format("04:05.000000") }

// stamp puts the simulated time in the brokers' log.
func (w *world) stamp(_ []string, a slog.Attr) slog.Attr {
	if a.Key == slog.TimeKey {
		a.Value = slog.StringValue(w.timeOfDay())
	}
	return a
}

// olderThan reports whether some node's clock may have given a batch that age.
func (w *world) olderThan(s *sent, age time.Duration) bool {
	return s.bytes.MaxTimestamp() <= w.clock.Now().Add(w.skew-age).UnixMilli()
}

// chance is true once in n times.
func (w *world) chance(n int) bool { return w.rand.IntN(n) == 0 }

// spread returns a number from 1 to limit, in which each order of magnitude is as likely as the next.
func (w *world) spread(limit int) int { return int(math.Pow(float64(limit), w.rand.Float64())) }

// between is spread for a time.
func (w *world) between(least, most time.Duration) time.Duration {
	return time.Duration(float64(least) * math.Pow(float64(most)/float64(least), w.rand.Float64()))
}

// upTo returns a time below limit, any as likely as another.
func (w *world) upTo(limit time.Duration) time.Duration {
	return time.Duration(w.rand.Int64N(int64(limit)))
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }
