package meta

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"millrace/shard/id"
)

func someTopics(n int) []*Topic {
	r := rand.New(rand.NewPCG(1, 2))
	topics := make([]*Topic, n)
	for i := range topics {
		topics[i] = &Topic{Name: fmt.Sprintf("a-name-too-long-for-a-stack-buffer-%04d", i), ID: id.NewUUID(r)}
	}
	return topics
}

func TestNextLeavesTheOldSnapshotAlone(t *testing.T) {
	topics := someTopics(1000)
	old := new(Snapshot).Next(topics, nil)
	reborn := &Topic{Name: topics[0].Name, ID: id.UUID{1}}
	next := old.Next([]*Topic{reborn}, []id.UUID{topics[0].ID, topics[1].ID})

	if !slices.Equal(slices.Collect(old.Topics()), topics) || old.TopicByID(topics[1].ID) != topics[1] {
		t.Error("the old snapshot changed")
	}
	if !slices.Equal(slices.Collect(next.Topics()), append([]*Topic{reborn}, topics[2:]...)) {
		t.Error("the new snapshot does not list its topics by name")
	}
	if next.Topic(reborn.Name) != reborn || next.TopicByID(topics[0].ID) != nil || next.Topic(topics[1].Name) != nil {
		t.Error("the new snapshot finds a removed topic")
	}
}

func TestOnlyATopicThatWasCreatedCanBeGone(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	kept, deleted, future := &Topic{Name: "kept", ID: NewTopicID(r, 0)}, &Topic{Name: "deleted", ID: NewTopicID(r, 1)}, NewTopicID(r, 2)
	before := (&Snapshot{Current: true, NextSerial: 2}).Next([]*Topic{kept, deleted}, nil)
	s := before.Next([]*Topic{kept}, []id.UUID{deleted.ID})
	if s.Gone(kept.ID) || !s.Gone(deleted.ID) || s.Gone(future) || before.GoneCount() != 0 || s.GoneCount() != 1 {
		t.Errorf("gone: kept %v, deleted %v, future %v, %d in all", s.Gone(kept.ID), s.Gone(deleted.ID), s.Gone(future), s.GoneCount())
	}
	if s.Current = false; s.Gone(deleted.ID) {
		t.Error("a snapshot that is not current takes a topic for deleted")
	}
}

func TestLookupByBytesDoesNotAllocate(t *testing.T) {
	topics := someTopics(10)
	s, name := new(Snapshot).Next(topics, nil), []byte(topics[3].Name)
	var found *Topic
	if allocs := testing.AllocsPerRun(10, func() { found = s.TopicBytes(name) }); allocs != 0 || found != topics[3] {
		t.Errorf("found %v with %v allocations", found, allocs)
	}
}

func TestTopicNamesFollowKafkasRules(t *testing.T) {
	for name, valid := range map[string]bool{
		"aZ0._-": true, "...": true, strings.Repeat("x", 249): true,
		"": false, ".": false, "..": false, "a b": false, "a/b": false, "é": false, strings.Repeat("x", 250): false,
	} {
		if err := ValidTopicName(name); (err == nil) != valid {
			t.Errorf("%q: %v", name, err)
		}
	}
}
