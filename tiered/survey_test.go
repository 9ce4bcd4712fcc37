package tiered

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"millrace/shard/id"
)

// surveyTo checks the records that a survey finds, and how many problems.
func (h *history) surveyTo(want []entry, problems int) *Surveyed {
	h.t.Helper()
	s := h.survey()
	if got, _ := h.read(s.Objects, s.Start); !slices.Equal(got, want) || len(s.Problems) != problems {
		h.t.Fatalf("the survey finds %v and %q, want %v", got, s.Problems, want)
	}
	return s
}

func TestSurveyReportsDamageAndKeepsTheRest(t *testing.T) {
	h := newHistory(t)
	if s := h.survey(); s.Found {
		t.Errorf("an empty folder gives %+v", s)
	}
	a, b, c := h.upload("a", "1"), h.upload("b", "2"), h.upload("c", "3")
	h.publish()
	h.check(h.store.Delete(c.Key))
	if s := h.surveyTo(h.records[:2], 1); s.End != 3 || !strings.Contains(s.Problems[0], "offsets 2 to 2") {
		t.Errorf("without the last object it is %+v", s)
	}
	h.spoil(h.manifestKey, 0)
	h.surveyTo(h.records[:2], 1)
	h.spoil(a.Key, -20)
	h.surveyTo(h.records[1:2], 2)
	h.spoil(b.Key, -1)
	if _, err := Survey(h.store, h.place); err == nil || !strings.Contains(err.Error(), "newer build") {
		t.Errorf("an object of another version gives %v", err)
	}
}

func TestSurveyReadsLongFooters(t *testing.T) {
	h := newHistory(t)
	h.topic.Configs["long"] = strings.Repeat("x", footerGuess)
	h.upload("a", "1")
	h.surveyTo(h.records, 0)
}

func TestLostCompactedObjectIsNotReplacedByItsInput(t *testing.T) {
	h := newHistory(t)
	h.upload("a", "1")
	h.upload("a", "")
	h.compactTo("1:a=")
	h.publish()
	h.check(h.store.Delete(h.manifest.Objects[0].Key))
	h.surveyTo(nil, 1)
}

func TestSurveyLooksAgainWhenAMergeOvertakesIt(t *testing.T) {
	for _, published := range []bool{false, true} {
		h := newHistory(t)
		inputs := []Object{h.upload("a", "1"), h.upload("b", "2")}
		if published {
			h.publish()
		}
		view := h.store.View()
		view.Fault = func(op, _ string) (before, after error) {
			if op == "get" && len(h.manifest.Objects) > 1 {
				h.run(NewMerge(h.options(), inputs))
				h.publish()
				h.remove(h.unnamed)
			}
			return nil, nil
		}
		s, err := Survey(view, h.place)
		if h.check(err); layout(s.Objects) != layout(h.manifest.Objects) || len(s.Problems) > 0 {
			t.Errorf("it finds %+v", s)
		}
	}
}

func TestSurveyLeavesOutAHistoryThatARecoveryLeftBehind(t *testing.T) {
	h := newHistory(t)
	h.upload("a", "1")
	left := *h
	left.records, left.batches = slices.Clone(h.records), slices.Clone(h.batches)
	left.upload("b", "old")
	left.upload("c", "old")
	h.term = h.term.NextEra()
	h.upload("b", "new")
	if s := h.surveyTo(h.records, 0); s.End != 2 || s.MaxTerm != h.term {
		t.Errorf("it is %+v", s)
	}
}

func TestHeirReadsAndPurgesWhatItInherits(t *testing.T) {
	h := newHistory(t)
	bystander := Place{h.place.Cluster, id.Partition{Topic: id.UUID{9}}}.DataKey(0, 1, 1)
	h.check(h.store.Put(bystander, nil))
	for generation := range byte(3) {
		h.upload("k", "v")
		h.publish()
		_, err := h.store.Create(h.newKey(0)).Write([]byte("unfinished"))
		h.check(err)
		source := h.place
		h.place.Cluster[1]++
		h.place.Topic[1] = generation
		h.check(Inherit(h.store, h.place, source))
	}
	h.surveyTo(h.records, 0)
	clusters, err := Clusters(h.store)
	h.check(err)
	topics, err := Topics(h.store, h.place.Cluster)
	h.check(err)
	partitions, err := Partitions(h.store, h.place.Cluster, h.place.Topic)
	if h.check(err); len(clusters) != 4 || !slices.Equal(topics, []id.UUID{h.place.Topic}) || !slices.Equal(partitions, []int32{3}) {
		t.Errorf("the bucket has %v, %v and %v", clusters, topics, partitions)
	}
	// Until a leader has written to the heir, its restore is unfinished and the source is not its to delete.
	unfinished := Place{h.place.Cluster, id.Partition{Topic: id.UUID{7}}}
	before, _ := h.store.List("")
	h.check(errors.Join(Inherit(h.store, unfinished, h.place), Purge(h.store, unfinished.Cluster, unfinished.Topic)))
	if after, _ := h.store.List(""); !slices.Equal(before, after) {
		t.Fatalf("the purge of an unfinished restore leaves %v of %v", after, before)
	}
	_, err = Publish(h.store, h.place, 9, 1, &Published{})
	h.check(err)
	// Each attempt is cut off after one deletion.
	for err, attempt := errInjected, 0; err != nil && attempt < 20; attempt++ {
		deleted := 0
		h.store.Fault = func(op, _ string) (before, after error) {
			if op == "delete" {
				if deleted++; deleted > 1 {
					return errInjected, nil
				}
			}
			return nil, nil
		}
		err = Purge(h.store, h.place.Cluster, h.place.Topic)
	}
	entries, _ := h.store.List("")
	if unfinished, _ := h.store.Unfinished(""); len(entries) != 1 || entries[0].Key != bystander || len(unfinished) > 0 {
		t.Errorf("the purge leaves %v and %v", entries, unfinished)
	}
}

func TestNewestGroupOffsetsWin(t *testing.T) {
	h := newHistory(t)
	cluster := h.place.Cluster
	offsets := func(group string, at id.Offset) []GroupOffset {
		return []GroupOffset{{group, "orders", 2, at, 4, "note"}}
	}
	h.check(PublishGroups(h.store, cluster, 0, 9, 5, offsets("a", 1)))
	h.check(PublishGroups(h.store, cluster, 0, 10, 1, offsets("a", 3)))
	h.check(PublishGroups(h.store, cluster, 1, 1, 1, offsets("b", 7)))
	entries, _ := h.store.List("")
	h.check(PublishGroups(h.store, cluster, 0, 9, 6, offsets("a", 2)))
	got, err := ReadGroups(h.store, cluster)
	if h.check(err); len(entries) != 2 || !slices.Equal(got, append(offsets("a", 3), offsets("b", 7)...)) {
		t.Errorf("%v give %v", entries, got)
	}
	h.spoil(entries[0].Key, 0)
	if got, err = ReadGroups(h.store, cluster); !errors.Is(err, ErrCorrupt) || fmt.Sprint(got) != fmt.Sprint(offsets("b", 7)) {
		t.Errorf("with damage it gives %v and %v", got, err)
	}
}
