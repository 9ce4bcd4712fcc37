package main

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

const positionHelp = "start, end, an offset, an RFC 3339 time, or an age such as 90m"

// position is a flag that names a place in each partition of a topic.
type position struct {
	text   string
	offset int64     // unless text is start or end, or time is set
	time   time.Time // the place is that of the first record from then on
}

func (p *position) String() string { return p.text }
func (p *position) Type() string   { return "position" }

func (p *position) Set(text string) error {
	*p = position{text: text}
	if offset, err := strconv.ParseUint(text, 10, 63); err == nil {
		p.offset = int64(offset)
	} else if at, err := time.Parse(time.RFC3339, text); err == nil {
		p.time = at
	} else if age, err := time.ParseDuration(text); err == nil && age >= 0 {
		p.time = time.Now().Add(-age)
	} else if text != "start" && text != "end" {
		return errors.New("want " + positionHelp)
	}
	return nil
}

// place is a position in one partition, whose records lie from start up to end.
type place struct {
	partition      int32
	start, at, end int64
}

// nearest is the closest that the partition comes to the position.
func (p place) nearest() int64 { return min(max(p.at, p.start), p.end) }

// locate finds a position in the given partitions of a topic, or in all, in order.
func (a admin) locate(topic string, partitions []int32, where position) ([]place, error) {
	detail, err := a.topic(topic, partitions...)
	if err != nil {
		return nil, err
	}
	starts, err := complete(a.ListStartOffsets(a.ctx, topic))
	if err != nil {
		return nil, explain("topic", topic, err, "")
	}
	ends, err := complete(a.ListEndOffsets(a.ctx, topic))
	var found kadm.ListedOffsets
	switch {
	case err != nil:
	case where.text == "start":
		found = starts
	case where.text == "end":
		found = ends
	case !where.time.IsZero():
		found, err = complete(a.ListOffsetsAfterMilli(a.ctx, max(where.time.UnixMilli(), 0), topic))
	}
	if err != nil {
		return nil, explain("topic", topic, err, "")
	}
	var places []place
	for _, p := range detail.Partitions.Sorted() {
		n := p.Partition
		if len(partitions) > 0 && !slices.Contains(partitions, n) {
			continue
		}
		at := where.offset
		if found != nil {
			at = found[topic][n].Offset
		}
		places = append(places, place{n, starts[topic][n].Offset, at, ends[topic][n].Offset})
	}
	return places, nil
}

// complete makes a failure in any one partition a failure of the listing.
func complete(offsets kadm.ListedOffsets, err error) (kadm.ListedOffsets, error) {
	if err == nil {
		err = offsets.Error()
	}
	if err != nil {
		return nil, fmt.Errorf("listing offsets: %w", err)
	}
	return offsets, nil
}
