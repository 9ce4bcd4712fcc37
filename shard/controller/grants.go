package controller

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

// grantRun is how many consecutive partitions share a record of grants. A failure then costs few records, and a single
// grant a small one.
const grantRun = 256

// Claim asks that one of a partition's two replicas may go on alone, from the membership of epoch From.
type Claim struct {
	Partition id.Partition
	From      int32
}

// storedGrant is a partition's place in its run, the holder's place in the record's members, From, Era, and 1 if
// it is Doubtful.
type storedGrant [5]int32

func grantKey(topicID id.UUID, run int) string {
	return grantPrefix + topicID.String() + "/" + strconv.Itoa(run)
}

func (t *topic) run(run int) []meta.Partition {
	return t.partitions[run*grantRun : min((run+1)*grantRun, len(t.partitions))]
}

func granted(p meta.Partition) bool { return p.Grant.Holder.Disk != id.UUID{} }

// grant decides on claims. At most one member is ever granted a membership's epoch, so two cannot both go on alone.
func (c *Controller) grant(holder id.Member, claims []Claim) (records []batch.Record) {
	runs := map[string][]meta.Partition{}
	for _, claim := range claims {
		t, number := c.placed(claim.Partition), int(claim.Partition.Number)
		if t == nil || t.factor() != 2 || !slices.Contains(t.partitions[number].Replicas, holder.Node) {
			continue
		}
		key := grantKey(t.id, number/grantRun)
		run, edited := runs[key]
		if !edited {
			run = t.run(number / grantRun)
		}
		known, era := run[number%grantRun], int32(c.era)
		if granted(known) && known.Grant.From >= claim.From {
			continue
		}
		if !edited {
			runs[key] = slices.Clone(run)
		}
		runs[key][number%grantRun].Grant = meta.Grant{Holder: holder, From: claim.From, Era: era, Doubtful: era != known.Grant.Era}
	}
	for _, key := range slices.Sorted(maps.Keys(runs)) {
		var s stored
		for i, p := range runs[key] {
			if granted(p) {
				g := storedGrant{int32(i), int32(s.member(p.Grant.Holder)), p.Grant.From, p.Grant.Era}
				if p.Grant.Doubtful {
					g[4] = 1
				}
				s.Grants = append(s.Grants, g)
			}
		}
		records = append(records, record(key, s))
	}
	return records
}

// grantTombstones returns what removes a deleted topic's grants from the log.
func (t *topic) grantTombstones() (records []batch.Record) {
	for run := 0; run*grantRun < len(t.partitions); run++ {
		if slices.ContainsFunc(t.run(run), granted) {
			records = append(records, batch.Record{Key: []byte(grantKey(t.id, run))})
		}
	}
	return records
}

// putGrants applies a run's record. A tombstone has nothing to do, since it comes only with the topic's deletion.
func (c *Controller) putGrants(name string, s stored) error {
	var topicID id.UUID
	text, runText, _ := strings.Cut(name, "/")
	if err := topicID.UnmarshalText([]byte(text)); err != nil {
		return err
	}
	run, err := strconv.ParseUint(runText, 10, 16)
	if err != nil {
		return fmt.Errorf("its key names no run of partitions: %w", err)
	}
	for _, g := range s.Grants {
		if g[0] < 0 || g[0] >= grantRun || g[1] < 0 || int(g[1]) >= len(s.Members) {
			return fmt.Errorf("the grant %v is out of range", g)
		}
	}
	for _, g := range s.Grants {
		c.edit(id.Partition{Topic: topicID, Number: int32(run)*grantRun + g[0]}).Grant = meta.Grant{Holder: s.Members[g[1]], From: g[2], Era: g[3], Doubtful: g[4] == 1}
		c.stale.topics[topicID] |= rebuilt
	}
	return nil
}
