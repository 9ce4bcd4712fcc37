package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/bench/launch"
	"millrace/tools/ledger"
)

const (
	requestTimeout    = 5 * time.Second
	sessionTimeout    = 6 * time.Second // shorter than the longest faults, so that groups rebalance
	heartbeatInterval = time.Second

	sendInterval = 10 * time.Millisecond
	// Most records are small and go through the journal. A rare large one goes straight to its segment.
	maxSmallSize = 400
	minLargeSize = 128 << 10
	largeOdds    = 2000
)

func milliseconds(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }

// library is a Kafka client. Its number is its producer's in the ledger, and its name is its consumer group's.
type library uint16

const (
	java library = iota
	franz
	libraries
)

func (c library) String() string { return [libraries]string{"java", "franz-go"}[c] }

// load is a producer and a consumer group of each library. Both groups read what both producers write.
type load struct {
	dir    string
	topic  ledger.Topic
	ledger *ledger.Ledger
	strict bool // Java is on its defaults, and must see no error

	send             [libraries]func(*kgo.Record)
	stopSending, end context.CancelFunc
	sending, running sync.WaitGroup

	mu           sync.Mutex
	stalls       stalls
	latest       [libraries][roles][ledger.Partitions]time.Time
	disturbances [libraries]int
}

func newLoad(dir string, topic ledger.Topic, strict bool) *load {
	return &load{dir: dir, topic: topic, strict: strict, ledger: ledger.New(java.String(), franz.String())}
}

// members is the size of each group. A second member's joining would rightly fail a commit, so a strict load has none.
func (l *load) members() int {
	if l.strict {
		return 1
	}
	return 2
}

// start must be followed by close, even if it fails.
func (l *load) start(ctx context.Context, kafka *launch.Kafka, seed uint64, rate int) (err error) {
	ctx, l.end = context.WithCancel(ctx)
	if l.send[java], err = l.startJava(ctx, kafka); err != nil {
		return err
	}
	if l.send[franz], err = l.startFranz(ctx); err != nil {
		return err
	}
	ctx, l.stopSending = context.WithCancel(ctx)
	for c := range libraries {
		l.sending.Go(func() { l.pace(ctx, c, rand.New(rand.NewPCG(seed, uint64(c)+1)), rate) })
	}
	return nil
}

// pace sends to the partitions in turn at a steady rate, whether or not answers come.
func (l *load) pace(ctx context.Context, c library, random *rand.Rand, rate int) {
	for began, sent := time.Now(), 0; ctx.Err() == nil; time.Sleep(sendInterval) {
		for due := int(time.Since(began).Seconds() * float64(rate)); sent < due; sent++ {
			size := random.Uint32N(maxSmallSize)
			if random.IntN(largeOdds) == 0 {
				size = minLargeSize + random.Uint32N(minLargeSize)
			}
			l.send[c](l.ledger.Send(uint16(c), uint16(sent%ledger.Partitions), size))
		}
	}
}

// nextRecords is a mark that also covers the next record of each producer for each partition.
func (l *load) nextRecords() ledger.Mark {
	mark := l.ledger.Mark()
	for _, sent := range mark {
		for c := range libraries {
			sent[uint16(c)]++
		}
	}
	return mark
}

func (l *load) close() {
	l.end()
	l.sending.Wait()
	l.running.Wait()
}

func (l *load) acknowledged(c library, r *kgo.Record) {
	l.ledger.Answered(r, nil)
	l.moved(c, producing, r.Partition)
}

func (l *load) consumed(c library, r *kgo.Record) {
	l.ledger.Consumed(c.String(), r)
	l.moved(c, consuming, r.Partition)
}

// disturbed takes an error that a consumer may rightly get during a fault, and recovers from.
func (l *load) disturbed(c library, err error) {
	if l.strict && c == java {
		l.ledger.Fail(fmt.Errorf("%v: %w", c, err))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.disturbances[c]++
}

const (
	producing = iota
	consuming
	roles
)

// stalls is the longest that any one partition gave a client no acknowledgement, or no record.
type stalls [libraries][roles]time.Duration

func (s stalls) longer(other stalls) stalls {
	for c := range libraries {
		for role := range roles {
			s[c][role] = max(s[c][role], other[c][role])
		}
	}
	return s
}

func (s stalls) String() string {
	return fmt.Sprintf("%v %.2f/%.2f s, %v %.2f/%.2f s", java, s[java][producing].Seconds(), s[java][consuming].Seconds(),
		franz, s[franz][producing].Seconds(), s[franz][consuming].Seconds())
}

func (l *load) moved(c library, role int, partition int32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now, latest := time.Now(), &l.latest[c][role][partition]
	if !latest.IsZero() {
		l.stalls[c][role] = max(l.stalls[c][role], now.Sub(*latest))
	}
	*latest = now
}

// takeStalls returns the stalls that have ended since the last call.
func (l *load) takeStalls() (s stalls) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s, l.stalls = l.stalls, s
	return s
}
