package tiered

import (
	"cmp"
	"fmt"
	"path"
	"regexp"
	"strconv"

	"millrace/shard/id"
)

// Place names a partition's folder in the bucket.
type Place struct {
	Cluster id.UUID
	id.Partition
}

func topicFolder(cluster, topic id.UUID) string { return cluster.String() + "/" + topic.String() + "/" }

// Folder is the prefix of the partition's keys. It ends in a slash.
func (p Place) Folder() string {
	return fmt.Sprintf("%s%d/", topicFolder(p.Cluster, p.Topic), p.Number)
}

// DataKey names an object. Where objects overlap a survey takes the one of the later term and serial, so the serial
// must be drawn when the object is begun, and never twice in a term.
func (p Place) DataKey(base id.Offset, term id.Term, serial uint64) string {
	return fmt.Sprintf("%s%020d-%s%s", p.Folder(), base, stamp{term, serial}, dataSuffix)
}

const (
	dataSuffix     = ".data"
	manifestSuffix = ".manifest"
	groupsSuffix   = ".offsets"
)

// stamp orders what was written to one folder.
type stamp struct {
	term   id.Term
	serial uint64
}

func (s stamp) String() string { return fmt.Sprintf("%d-%d", s.term, s.serial) }

func (s stamp) compare(other stamp) int {
	return cmp.Or(cmp.Compare(s.term, other.term), cmp.Compare(s.serial, other.serial))
}

var stampedName = regexp.MustCompile(`^(?:\d{20}|of)-(\d+)-(\d+)\.(?:data|manifest|offsets)$`)

// stampedKey names a manifest or group offsets. It sorts after the data keys, so a listing that takes several requests
// finds a manifest at least as new as the objects.
func stampedKey(folder string, s stamp, suffix string) string {
	return folder + "of-" + s.String() + suffix
}

func stampOf(key string) (stamp, bool) {
	parts := stampedName.FindStringSubmatch(path.Base(key))
	if parts == nil {
		return stamp{}, false
	}
	term, termErr := strconv.ParseInt(parts[1], 10, 32)
	serial, serialErr := strconv.ParseUint(parts[2], 10, 64)
	return stamp{id.Term(term), serial}, termErr == nil && serialErr == nil
}

// TermOf returns the term in which a data or manifest key was written.
func TermOf(key string) (id.Term, bool) {
	s, ok := stampOf(key)
	return s.term, ok
}

// byLeader reports whether a key is a manifest that a leader published. That of a restore has the serial 0.
func byLeader(key string) bool {
	s, ok := stampOf(key)
	return ok && s.serial > 0 && path.Ext(key) == manifestSuffix
}
