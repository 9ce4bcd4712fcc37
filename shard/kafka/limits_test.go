package kafka_test

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"os"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestRequestsPastALimitCloseOnlyTheirConnection(t *testing.T) {
	b, c := start(t, 1)
	for name, req := range map[string]kmsg.Request{
		"too many bytes":      &kmsg.HeartbeatRequest{Group: strings.Repeat("g", 30_000), MemberID: strings.Repeat("m", 30_000), Version: 3, InstanceID: new(strings.Repeat("i", 30_000))},
		"too many entries":    &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: make([]string, 250_001)},
		"too long a string":   &kmsg.DescribeGroupsRequest{Version: 5, Groups: []string{strings.Repeat("g", 1<<15)}},
		"too many partitions": produce(1, nil, make([]int32, 100_001)...),
		"an API not served":   &kmsg.EndTxnRequest{},
		"an old version":      &kmsg.FetchRequest{Version: 3},
	} {
		offender := dial(t, b)
		_, _ = offender.socket.Write(frame(req, 1)) // the broker may close before it has read all
		same(t, "bytes in answer to "+name, offender.drain(), 0)
	}
	same(t, "the next offset", c.put(records(1, 1), 0), 0)
}

func TestRepeatsAreAnsweredOnce(t *testing.T) {
	const repeats = 10_000
	_, c := start(t, 1)
	c.makeGroup()
	described := ask[*kmsg.DescribeGroupsResponse](c, &kmsg.DescribeGroupsRequest{Version: 5, Groups: slices.Repeat([]string{"g"}, repeats)})
	same(t, "groups described", len(described.Groups), 1)
	listed := ask[*kmsg.ListOffsetsResponse](c, listOffsets(0, make([]int32, repeats)...))
	same(t, "offsets listed", len(listed.Topics[0].Partitions), 1)
	whole := ask[*kmsg.OffsetFetchResponse](c, &kmsg.OffsetFetchRequest{Version: 8, Groups: slices.Repeat([]kmsg.OffsetFetchRequestGroup{{Group: "g"}}, repeats)})
	same(t, "groups fetched", len(whole.Groups), 1)
	some := ask[*kmsg.OffsetFetchResponse](c, &kmsg.OffsetFetchRequest{Version: 7, Group: "g",
		Topics: []kmsg.OffsetFetchRequestTopic{{Topic: topic, Partitions: make([]int32, repeats)}}})
	same(t, "offsets fetched", len(some.Topics[0].Partitions), 1)
}

func TestALongGroupIDIsNotCopiedForEveryRepeat(t *testing.T) {
	const repeats = 10_000 // 300 MB of keys
	_, c := start(t, 1)
	c.makeGroup()
	req := commit("")
	req.Group = strings.Repeat("g", 30_000)
	ask[*kmsg.OffsetCommitResponse](c, req)
	req.Topics[0].Partitions = slices.Repeat(req.Topics[0].Partitions, repeats)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	same(t, "the code of OffsetCommit", ask[*kmsg.OffsetCommitResponse](c, req).Topics[0].Partitions[0].ErrorCode, kerr.UnknownServerError.Code)
	same(t, "the code of OffsetDelete", ask[*kmsg.OffsetDeleteResponse](c, &kmsg.OffsetDeleteRequest{Group: req.Group,
		Topics: []kmsg.OffsetDeleteRequestTopic{{Topic: topic, Partitions: make([]kmsg.OffsetDeleteRequestTopicPartition, repeats)}}}).ErrorCode, 0)
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 30<<20 {
		t.Errorf("%d bytes were allocated", after.TotalAlloc-before.TotalAlloc)
	}
}

// fill gives every field a value that is likely to mean something to the broker.
func fill(v reflect.Value, random *rand.Rand) {
	switch kind := v.Kind(); {
	case !v.CanSet():
	case v.Type() == reflect.TypeFor[[]byte]():
		v.SetBytes(records(2, 5))
	case kind == reflect.String:
		v.SetString([]string{topic, topic, topic, "g", "", "1", "retention.ms", "__consumer_offsets"}[random.IntN(8)])
	case kind == reflect.Bool:
		v.SetBool(random.IntN(2) == 0)
	case v.CanInt():
		v.SetInt([]int64{0, 0, 1, 1, 2, -1, -1, -2, 4, 10_000, 1<<31 - 1, -1 << 31}[random.IntN(12)])
	case kind == reflect.Pointer && random.IntN(3) > 0:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), random)
	case kind == reflect.Slice:
		for i := range random.IntN(4) {
			v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
			fill(v.Index(i), random)
		}
	case kind == reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i), random)
		}
	}
}

// mutate spoils a frame behind its size, key and version.
func mutate(frame []byte, random *rand.Rand) []byte {
	const kept = 8
	at := kept + random.IntN(len(frame)-kept)
	switch random.IntN(4) {
	case 0:
		frame = frame[:at]
	case 1:
		frame[at] ^= 1 << random.IntN(8)
	case 2:
		copy(frame[at:], []byte{0x7f, 0xff, 0xff, 0xff})
	default:
		frame = slices.Insert(frame, at, 0xff, 0xff, 0xff, 0xff, 0x07)
	}
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-4))
	return frame
}

func TestTheBrokerOutlivesOddAndSpoiledFramesOfEveryAPI(t *testing.T) {
	const framesPerVersion = 12
	b, c := start(t, 2)
	c.makeGroup()
	c.put(records(3, 10), 0, 1)
	random := rand.New(rand.NewPCG(3, 4))
	for _, api := range ask[*kmsg.ApiVersionsResponse](c, &kmsg.ApiVersionsRequest{}).ApiKeys {
		for version := api.MinVersion; version <= api.MaxVersion; version++ {
			for i := range framesPerVersion {
				req := kmsg.RequestForKey(api.ApiKey)
				fill(reflect.ValueOf(req).Elem(), random)
				req.SetVersion(version)
				keepSmall(req)
				data := frame(req, 1)
				if i%2 == 1 {
					data = mutate(data, random)
				}
				offender := dial(t, b)
				_, err := offender.socket.Write(data)
				if c.must(err); i%2 == 0 && answersSoon(req) {
					if _, err := offender.socket.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
						t.Fatalf("neither an answer nor a close for %+v", req)
					}
				}
				_ = offender.socket.CloseWrite() // the broker may have closed already
				offender.drain()
				c.must(offender.socket.Close())
			}
		}
	}
	made := ask[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{Version: 1, Topics: []kmsg.MetadataRequestTopic{{Topic: new("afterwards")}}})
	same(t, "the code of a new topic", made.Topics[0].ErrorCode, 0)
	req := produce(-1, records(1, 1), 0)
	req.Topics[0].Topic = "afterwards"
	same(t, "its first offset", ask[*kmsg.ProduceResponse](c, req).Topics[0].Partitions[0].BaseOffset, 0)
}

func answersSoon(req kmsg.Request) bool {
	switch req := req.(type) {
	case *kmsg.ProduceRequest:
		return req.Acks != 0
	case *kmsg.FetchRequest:
		return req.MaxWaitMillis < 10
	case *kmsg.JoinGroupRequest, *kmsg.SyncGroupRequest:
		return false
	}
	return true
}

// keepSmall stops a request from making thousands of partitions, or from deleting the topic that later ones need.
func keepSmall(req kmsg.Request) {
	switch req := req.(type) {
	case *kmsg.CreateTopicsRequest:
		req.ValidateOnly = true
	case *kmsg.CreatePartitionsRequest:
		req.ValidateOnly = true
	case *kmsg.DeleteTopicsRequest:
		req.TopicNames = slices.DeleteFunc(req.TopicNames, func(name string) bool { return name == topic })
		req.Topics = slices.DeleteFunc(req.Topics, func(t kmsg.DeleteTopicsRequestTopic) bool { return t.Topic != nil && *t.Topic == topic })
	}
}
