package main

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
)

const (
	null = "null"
	// foreignMark is the name of a round's own topic that listings leave out, as they do those of other rounds.
	foreignMark = "marker"
	maxShown    = 48
)

// node is an answer, or a part of one, in normal form.
type node struct {
	value  string
	names  []string // of the parts, in order: ".Field" or "[element]"
	parts  map[string]*node
	failed bool // it holds an error code
}

func (n *node) add(name string, part *node) {
	if n.parts == nil {
		n.parts = map[string]*node{}
	}
	for n.parts[name] != nil {
		name += "'"
	}
	n.names, n.parts[name] = append(n.names, name), part
	n.failed = n.failed || part.failed
}

func (n *node) prune(name string) {
	n.names = slices.DeleteFunc(n.names, func(other string) bool { return other == name })
	delete(n.parts, name)
	for _, part := range n.parts {
		part.prune(name)
	}
}

// identityFields name a list's element. Elements are paired by them, as clients do, and not by position.
var identityFields = []string{
	"Group", "Key", "ApiKey", "ResourceType", "ResourceName", "Type", "Name", "Topic", "TopicID", "Partition", "MemberID", "InstanceID",
}

// orderedLists are those whose order Kafka defines; in the others it is that of a hash table. Where a failed element
// goes is an accident in both, so only the order of the others is compared.
var orderedLists = []reflect.Type{
	reflect.TypeFor[kmsg.FetchResponseTopic](),
	reflect.TypeFor[kmsg.FetchResponseTopicPartition](),
	reflect.TypeFor[kmsg.OffsetForLeaderEpochResponseTopicPartition](),
	reflect.TypeFor[kmsg.FindCoordinatorResponseCoordinator](),
	reflect.TypeFor[kmsg.OffsetCommitResponseTopicPartition](),
	reflect.TypeFor[kmsg.OffsetFetchResponseGroup](),
	reflect.TypeFor[kmsg.LeaveGroupResponseMember](),
	reflect.TypeFor[kmsg.CreateTopicsResponseTopic](),
	reflect.TypeFor[kmsg.DescribeConfigsResponseResource](),
	reflect.TypeFor[kmsg.DescribeConfigsResponseResourceConfigConfigSynonym](),
}

var (
	memberIDPattern = regexp.MustCompile(`^(.*)-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	loopbackPort    = regexp.MustCompile(`127\.0\.0\.1:\d+`)
)

// normalizer turns one round's answers into nodes, in which the values that differ by nature have the same names.
type normalizer struct {
	own      *broker
	prefix   string
	began    time.Time
	aliases  map[string]string
	counts   map[string]int
	payloads map[string]bool // the record bytes of every batch built
}

func newNormalizer(b *broker, prefix string, began time.Time) *normalizer {
	return &normalizer{own: b, prefix: prefix, began: began, aliases: map[string]string{}, counts: map[string]int{}, payloads: map[string]bool{}}
}

// alias numbers the values of one kind in the order they first appear, so that equal values stay equal.
func (z *normalizer) alias(kind, value string) string {
	if z.aliases[value] == "" {
		z.counts[kind]++
		z.aliases[value] = fmt.Sprintf("%s#%d", kind, z.counts[kind])
	}
	return z.aliases[value]
}

func (z *normalizer) response(resp kmsg.Response) *node { return z.walk("", reflect.ValueOf(resp)) }

func (z *normalizer) walk(field string, v reflect.Value) *node {
	switch value := v.Interface().(type) {
	case []byte:
		if field == "RecordBatches" && value != nil {
			return z.batches(value)
		}
		return &node{value: showBytes(value)}
	case [16]byte:
		text := id.UUID(value).String()
		return &node{value: cmp.Or(z.aliases[text], text)}
	case kmsg.Tags:
		tags := &node{}
		value.Each(func(tag uint32, raw []byte) { tags.add(fmt.Sprintf("[%d]", tag), &node{value: showBytes(raw)}) })
		return tags
	}
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			return &node{value: null}
		}
		return z.walk(field, v.Elem())
	case reflect.Struct:
		return z.fields(v)
	case reflect.Slice:
		return z.list(v)
	case reflect.String:
		return &node{value: z.stringField(field, v.String())}
	case reflect.Uint16:
		return &node{value: z.intField(field, int64(v.Uint()))}
	case reflect.Bool:
		return &node{value: strconv.FormatBool(v.Bool())}
	default:
		return &node{value: z.intField(field, v.Int()), failed: field == "ErrorCode" && v.Int() != 0}
	}
}

func (z *normalizer) fields(v reflect.Value) *node {
	n := &node{}
	for i := range v.NumField() {
		name := v.Type().Field(i).Name
		// A topic id is called after the name that it first appears with.
		if topic := n.parts[".Topic"]; name == "TopicID" && topic != nil && topic.named() && !v.Field(i).IsZero() {
			z.alias("id of "+topic.value, id.UUID(v.Field(i).Interface().([16]byte)).String())
		}
		if name != "Version" {
			n.add("."+name, z.walk(name, v.Field(i)))
		}
	}
	return n
}

func (n *node) named() bool {
	return n.value != null && n.value != `""` && n.value != (id.UUID{}).String()
}

func (z *normalizer) list(v reflect.Value) *node {
	n := &node{}
	if v.IsNil() {
		n.value = null
	}
	var order []string
	for i := range v.Len() {
		element := z.walk("", v.Index(i))
		name := cmp.Or(element.identity(), strconv.Itoa(i))
		if strings.HasPrefix(name, namePrefix) || strings.Contains(name, " "+namePrefix) || strings.HasSuffix(name, "~"+foreignMark) {
			continue
		}
		n.add("["+name+"]", element)
		if !element.failed {
			order = append(order, name)
		}
	}
	if len(order) > 1 && slices.Contains(orderedLists, v.Type().Elem()) {
		n.add("(order)", &node{value: strings.Join(order, ", ")})
	}
	return n
}

// identity is empty for an element that has only its position.
func (n *node) identity() string {
	var words []string
	unnamed := ""
	for _, field := range identityFields {
		if n.parts["."+field] != nil {
			unnamed = "unnamed"
		}
		if topic := n.parts[".Topic"]; field == "TopicID" && topic != nil && topic.named() {
			continue
		}
		if part := n.parts["."+field]; part != nil && part.named() {
			words = append(words, strings.Trim(part.value, `"`))
		}
	}
	return cmp.Or(strings.Join(words, " "), unnamed)
}

func (z *normalizer) stringField(field, value string) string {
	switch member := memberIDPattern.FindStringSubmatch(value); {
	case field == "ErrorMessage" || field == "Documentation":
		return "some text"
	case field == "ClusterID" && value == z.own.clusterID:
		return "own cluster id"
	case member != nil:
		return z.alias("member "+member[1], value)
	}
	return strconv.Quote(z.text(value))
}

// text shortens this round's names to "~name", and hides the broker's own folder and ports.
func (z *normalizer) text(value string) string {
	if z.own.dataDir != "" {
		value = strings.ReplaceAll(value, z.own.dataDir, "(data folder)")
	}
	return loopbackPort.ReplaceAllString(strings.ReplaceAll(value, z.prefix, "~"), "(address)")
}

func (z *normalizer) intField(field string, value int64) string {
	text := strconv.FormatInt(value, 10)
	switch {
	case strings.HasSuffix(field, "ErrorCode"):
		return errorName(int16(value))
	case field == "ApiKey":
		return apiName(kmsg.Key(value))
	case value < 0:
	case field == "Port" && value == int64(z.own.port):
		return "own port"
	case field == "ProducerID", field == "SessionID" && value != 0:
		return z.alias(field, field+text)
	case strings.HasSuffix(field, "LeaderEpoch") || field == "Epoch":
		return fmt.Sprintf("first%+d", value-int64(z.own.epoch))
	case field == "TotalBytes" || field == "UsableBytes" || field == "FinalizedFeaturesEpoch":
		return "known"
	case strings.Contains(field, "Time") && value >= z.began.UnixMilli() && value <= time.Now().UnixMilli():
		return "during the run"
	}
	return text
}

func apiName(api kmsg.Key) string {
	if api.Request() == nil {
		return fmt.Sprintf("API %d", api)
	}
	return api.Name()
}

func errorName(code int16) string {
	if known := kerr.TypedErrorForCode(code); known != nil && known.Code == code {
		return known.Message
	}
	return strconv.Itoa(int(code))
}

func showBytes(b []byte) string {
	switch {
	case b == nil:
		return null
	case len(b) > maxShown:
		return fmt.Sprintf("%d bytes with checksum %08x", len(b), crc32.ChecksumIEEE(b))
	}
	return fmt.Sprintf("%q", b)
}
