package restore_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"millrace/shard/id"
	"millrace/tiered"
	"millrace/tiered/objstore"
	"millrace/tiered/restore"
	"millrace/wal/batch"
)

var (
	source = tiered.Place{Cluster: id.UUID{1}, Partition: id.Partition{Topic: id.UUID{2}}}
	heir   = tiered.Place{Cluster: id.UUID{3}, Partition: id.Partition{Topic: id.UUID{4}}}
)

// bucket is the source's handle on a store, and the restore's.
type bucket struct {
	t           *testing.T
	own, theirs *objstore.Memory
	serial      uint64
}

func newBucket(t *testing.T) *bucket {
	b := &bucket{t: t, own: objstore.NewMemory()}
	b.theirs = b.own.View()
	return b
}

func (b *bucket) check(err error) {
	b.t.Helper()
	if err != nil {
		b.t.Error(err)
	}
}

// upload stores an object of a batch for each offset.
func (b *bucket) upload(place tiered.Place, partitions int, base, next id.Offset) string {
	b.serial++
	key := place.DataKey(base, 1, b.serial)
	w := tiered.NewWriter(b.own, key, place, tiered.Description{Name: "orders", Partitions: partitions}, base, 1000)
	for offset := base; offset < next; offset++ {
		made := batch.Build(1000, []batch.Record{{Value: fmt.Append(nil, place.Cluster, offset)}})
		made.Stamp(offset, 1)
		b.check(w.Write(made))
	}
	_, err := w.Finish(next)
	b.check(err)
	return key
}

func (b *bucket) plan(cluster id.UUID) restore.Transfer {
	b.t.Helper()
	topics, faults, err := restore.Topics(b.theirs, cluster, func() {})
	if len(topics) != 1 || len(faults) > 0 || err != nil {
		b.t.Fatalf("found %v, with %v and %v", topics, faults, err)
	}
	b.check(topics[0].Survey(b.theirs, func() {}))
	return restore.Transfer{Store: b.theirs, Source: topics[0], Cluster: heir.Cluster, Topic: heir.Topic, Copied: func(int64) {}}
}

// adopts checks that the heir's folder holds the offsets from 0 in so many sound objects, one manifest, and nothing else.
func (b *bucket) adopts(end id.Offset, objects int) {
	b.t.Helper()
	found, err := tiered.Survey(b.own, heir)
	if err != nil {
		b.t.Fatal(err)
	}
	held, err := b.own.List(heir.Cluster.String())
	if b.check(err); found.Start != 0 || found.End != end || len(found.Objects) != objects || len(held) != objects+1 || len(found.Problems) > 0 {
		b.t.Errorf("the heir finds %+v in %v", found, held)
	}
	for _, o := range found.Objects {
		b.check(tiered.Verify(b.own, o))
	}
}

func TestCopyFollowsAMergeOfTheSource(t *testing.T) {
	b := newBucket(t)
	inputs := []string{b.upload(source, 1, 0, 5), b.upload(source, 1, 5, 10)}
	b.upload(source, 1, 10, 15)
	transfer := b.plan(source.Cluster)
	// One input is still there to be copied, and must not be left among the heir's objects.
	b.upload(source, 1, 0, 10)
	b.check(b.own.Delete(inputs[1]))
	b.check(transfer.Run())
	b.adopts(15, 2)
}

func TestSecondRunCopiesOnlyWhatTheFirstDidNot(t *testing.T) {
	b := newBucket(t)
	b.upload(source, 1, 0, 5)
	b.upload(source, 1, 5, 10)
	var mu sync.Mutex
	var copied []string
	failure := errors.New("the store is down")
	b.theirs.Fault = func(op, key string) (before, after error) {
		mu.Lock()
		defer mu.Unlock()
		if op != "copy" {
			return nil, nil
		}
		if copied = append(copied, key); len(copied) == 2 {
			return failure, nil
		}
		return nil, nil
	}
	if err := b.plan(source.Cluster).Run(); !errors.Is(err, failure) {
		t.Fatalf("the first run gave %v", err)
	}
	b.check(b.plan(source.Cluster).Run())
	if b.adopts(10, 2); len(copied) != 3 || copied[2] != copied[1] {
		t.Errorf("it copied %v", copied)
	}
}

func TestCopiesOfAnotherSourceAreNotReused(t *testing.T) {
	b, other := newBucket(t), source
	other.Cluster = id.UUID{9}
	b.upload(other, 1, 0, 5)
	b.upload(other, 1, 5, 10)
	b.check(b.plan(other.Cluster).Run())
	b.serial = 0 // so that the names are the same
	b.upload(source, 1, 0, 5)
	b.check(b.plan(source.Cluster).Run())
	b.adopts(5, 1)
}

func TestCopyAfterAnUnfinishedTakeOverOwnsNothingOfTheSource(t *testing.T) {
	b := newBucket(t)
	key := b.upload(source, 1, 0, 5)
	transfer := b.plan(source.Cluster)
	transfer.TakeOver = true
	b.check(transfer.Run())
	b.check(b.plan(source.Cluster).Run())
	b.adopts(5, 1)
	b.check(tiered.Purge(b.own, heir.Cluster, heir.Topic))
	if left, err := b.own.List(""); err != nil || !slices.EqualFunc(left, []string{key}, func(e objstore.Entry, key string) bool { return e.Key == key }) {
		t.Errorf("the bucket has %v: %v", left, err)
	}
}

func TestPartitionsAreCountedByTheLatestDescriptionAndNotByFolders(t *testing.T) {
	b, second, stray := newBucket(t), source, source
	second.Number, stray.Number = 1, 2_000_000_000
	b.upload(second, 2, 0, 1)
	b.upload(source, 4, 0, 1)
	b.check(b.own.Put(stray.DataKey(0, 1, 1), []byte("not an object")))
	topics, faults, err := restore.Topics(b.theirs, source.Cluster, func() {})
	if err != nil || len(faults) != 1 || !strings.Contains(faults[0], stray.Folder()) {
		t.Fatalf("the faults are %v: %v", faults, err)
	}
	if b.check(topics[0].Survey(b.theirs, func() {})); topics[0].Partitions != 4 || len(topics[0].Logs) != 4 {
		t.Errorf("it has %d partitions", topics[0].Partitions)
	}
}
