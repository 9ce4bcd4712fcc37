package main

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/shard/broker/brokertest"
	"millrace/shard/kafka"
	"millrace/tiered"
	"millrace/tiered/objstore/objstoretest"
)

// site is a broker with a tier, and a terminal beside it.
type site struct {
	terminal
	*brokertest.Broker
	s3 *objstoretest.Server
}

func newBucket(t *testing.T) *objstoretest.Server {
	t.Parallel()
	return objstoretest.New(t)
}

func newSite(t *testing.T, s3 *objstoretest.Server, settings ...string) site {
	b := brokertest.Start(t, brokertest.BriskTier(s3.Settings(), append([]string{"offsets.topic.num.partitions=2"}, settings...)...)...)
	return site{terminal{t, b.Addr}, b, s3}
}

// withKeys adds to a command what a broker does not tell.
func withKeys(s3 *objstoretest.Server, line string) string {
	o := s3.Options()
	return fmt.Sprintf("%s --set tiered.s3.access.key=%s --set tiered.s3.secret.key=%s", line, o.AccessKey, o.SecretKey)
}

func (s site) tier(line string) string { return withKeys(s.s3, "tier "+line) }

// says runs a command once, which must succeed and print each of want, however it is spaced.
func (term terminal) says(line string, want ...string) {
	term.t.Helper()
	got := term.run(line)
	for _, phrase := range want {
		if !strings.Contains(strings.Join(strings.Fields(got), " "), phrase) {
			term.t.Errorf("%s printed %q, want %q in it", line, got, phrase)
		}
	}
}

// upload makes so many objects in a partition, of five records each.
func (s site) upload(topic string, partition, objects int) {
	s.t.Helper()
	for i := range objects {
		var lines strings.Builder
		for k := range 5 {
			fmt.Fprintf(&lines, "key%d:value %d of %d\n", k, i, partition)
		}
		s.feed(lines.String(), fmt.Sprintf("produce %s -K : -p %d", topic, partition))
		s.AwaitUploaded(topic)
	}
}

// contents returns all that a topic holds, in order.
func (term terminal) contents(topic string) string {
	term.t.Helper()
	lines := strings.SplitAfter(term.run("consume -e --print partition,offset,time,key,value "+topic), "\n")
	slices.Sort(lines)
	return strings.Join(lines, "")
}

func (term terminal) holds(topic, want string) {
	term.t.Helper()
	if got := term.contents(topic); got != want || want == "" {
		term.t.Errorf("%s holds %.300q, want %.300q", topic, got, want)
	}
}

func (s site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// churn produces to a topic without a pause, until the returned function is called. Each value is its offset.
func (s site) churn(topic string) (stop func()) {
	producer := s.Client(kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0))
	var over atomic.Bool
	done := make(chan error)
	go func() {
		var err error
		for i := 0; err == nil && !over.Load(); i++ {
			err = producer.ProduceSync(s.t.Context(), kgo.StringRecord(fmt.Sprint(i))).FirstErr()
			time.Sleep(2 * time.Millisecond) // or it takes a core from the other tests
		}
		done <- err
	}()
	return func() {
		over.Store(true)
		s.must(<-done)
	}
}

func TestStatusShowsWhatIsUploadedAndWhatFails(t *testing.T) {
	s := newSite(t, newBucket(t))
	s.run("topic create orders -p 2 -c local.retention.ms=1")
	s.upload("orders", 0, 2)
	s.shows("tier status orders", "orders-0 0 10 10 10 2")
	s.says("tier status orders", "orders-1 0 0 - 0 0 0 B", "NODE PUTS GETS")
	s.says("tier status", "orders 2", "0 records")
	s.fails("", "tier status absent", "does not exist")

	s.s3.Set(objstoretest.Conditions{Fault: objstoretest.Always(objstoretest.Throttle)})
	s.feed("late\n", "produce orders -p 1")
	s.reports("tier status", "unhealthy", "1 record", "failing: 1 partition: orders-1", "SlowDown")
}

func TestTierCommandsNeedATierAndItsBucket(t *testing.T) {
	s := newSite(t, newBucket(t))
	s.fails("", s.tier("verify --set tiered.url=s3://another"), "must name the same place")
	s.fails("", s.tier("restore"), "no other cluster")
	s.fails("", s.tier("restore --from "+s.Cluster().String()), "restore into a new one")
	plain := newTerminal(t)
	for _, verb := range []string{"status", "verify", "restore"} {
		plain.fails("", "tier "+verb, "no cloud tier")
	}
}

func TestVerifyFindsCorruptAndMissingObjects(t *testing.T) {
	s := newSite(t, newBucket(t))
	s.run("topic create good bad")
	s.upload("good", 0, 1)
	s.upload("bad", 0, 3)
	s.says(s.tier("verify"), "no faults in 4 objects of 2 partitions")

	objects := s.Replicas("bad")[0].Objects
	data := make([]byte, objects[0].Size)
	s.must(s.s3.Direct.ReadAt(objects[0].Key, data, 0))
	data[70] ^= 1
	s.must(s.s3.Direct.Put(objects[0].Key, data))
	s.must(s.s3.Direct.Delete(objects[2].Key))
	s.reports(s.tier("verify"), "2 faults", "bad-0: offsets 0 to 4: "+objects[0].Key, "bad-0: offsets 10 to 14:")
	s.says(s.tier("verify good"), "no faults in 1 object of 1 partition")
}

func TestVerifyFindsOffsetsThatAreNowhere(t *testing.T) {
	r := &kafka.TierReplica{Start: 2, Local: 40, Objects: []tiered.Object{{Base: 0, Next: 10}, {Base: 15, Next: 30}}}
	if got := strings.Join(holes(r), ";"); !strings.HasPrefix(got, "offsets 10 to 14 ") || !strings.Contains(got, ";offsets 30 to 39 ") {
		t.Errorf("the holes are %q", got)
	}
	if r.Local = 10; len(holes(r)) > 0 {
		t.Errorf("the disk has %q", holes(r))
	}
}

func TestObjectThatGoesBesideVerifyIsNoFault(t *testing.T) {
	for how, remove := range map[string]func(site){
		"merged":  func(s site) { s.upload("brief", 0, 1) }, // four are worth a merge
		"trimmed": func(s site) { s.run("topic trim brief --before 5") },
	} {
		t.Run(how, func(t *testing.T) {
			s := newSite(t, newBucket(t), brokertest.Merging)
			s.run("topic create brief")
			s.upload("brief", 0, 3)
			first := s.Replicas("brief")[0].Objects[0].Key
			// The command has the manifest by the time it asks for the object, which goes while that request is delayed.
			var asked atomic.Bool
			s.s3.Set(objstoretest.Conditions{Delay: 2 * time.Second, Fault: func(r *http.Request) objstoretest.Fault {
				asked.CompareAndSwap(false, strings.HasSuffix(r.URL.Path, first))
				return objstoretest.None
			}})
			verified := make(chan error, 1)
			go func() { verified <- s.execute(t.Context(), nil, io.Discard, s.tier("verify")) }()
			brokertest.Await(t, "the object is asked for", asked.Load)
			s.s3.Set(objstoretest.Conditions{})
			remove(s)
			s.AwaitReplicas("brief", "has let it go", func(r kafka.TierReplica) bool { return r.Objects[0].Key != first })
			s.must(s.s3.Direct.Delete(first))
			s.must(<-verified)
		})
	}
}
