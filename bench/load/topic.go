package load

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
)

const (
	adminTimeout       = 5 * time.Minute // Kafka needs most of a minute for thousands of partitions
	shortestRetry      = 2 * time.Millisecond
	readBackPartitions = 16
)

// Topic is a topic that the load made, and what it knows to be in it. It is for one goroutine at a time.
type Topic struct {
	Name string

	brokers  []string
	client   *kgo.Client
	shape    Shape
	template *template
	routes   []route
	ends     []id.Offset // by partition
}

// route is a broker and the partitions that it leads.
type route struct {
	node       int32
	addr       string
	partitions []int32
}

// CreateTopic makes a topic for load of the given shape, with the brokers' default number of replicas, and returns
// once every partition answers. The caller ends with Delete or Close.
func CreateTopic(ctx context.Context, brokers []string, name string, shape Shape, configs map[string]string) (*Topic, error) {
	if err := shape.check(); err != nil {
		return nil, err
	}
	t := &Topic{Name: name, brokers: brokers, shape: shape, template: newTemplate(name, shape)}
	if err := t.Reconnect(); err != nil {
		return nil, err
	}
	values := map[string]*string{}
	for key, value := range configs {
		values[key] = &value
	}
	admin := kadm.NewClient(t.client)
	admin.SetTimeoutMillis(int32(adminTimeout.Milliseconds()))
	if created, err := admin.CreateTopic(ctx, int32(shape.Partitions), -1, values, name); err != nil {
		t.Close()
		if created.ErrMessage != "" {
			err = fmt.Errorf("%w (%s)", err, created.ErrMessage)
		}
		return nil, fmt.Errorf("create topic %s: %w", name, err)
	}
	var err error
	if t.ends, err = t.awaitEnds(ctx); err != nil {
		return nil, errors.Join(err, t.Delete(ctx))
	}
	return t, nil
}

// Reconnect drops the topic's connections, as is needed after a broker has restarted.
func (t *Topic) Reconnect() error {
	client, err := kgo.NewClient(kgo.SeedBrokers(t.brokers...), kgo.RequestTimeoutOverhead(stallTimeout), kgo.RequestRetries(2))
	if err != nil {
		return err
	}
	if t.client != nil {
		t.Close()
	}
	t.client = client
	return nil
}

// Close leaves the topic on the broker.
func (t *Topic) Close() { t.client.Close() }

// Delete removes the topic, even if the context has ended.
func (t *Topic) Delete(ctx context.Context) error {
	defer t.Close()
	if _, err := kadm.NewClient(t.client).DeleteTopic(context.WithoutCancel(ctx), t.Name); err != nil {
		return fmt.Errorf("delete topic %s: %w", t.Name, err)
	}
	return nil
}

// Bytes is the size of the values that runs have stored.
func (t *Topic) Bytes() int64 { return sum(t.ends) * int64(t.shape.ValueBytes) }

// Records asks the broker how many records the topic holds, whoever wrote them.
func (t *Topic) Records(ctx context.Context) (int64, error) {
	ends, err := t.awaitEnds(ctx)
	return sum(ends), err
}

func sum(ends []id.Offset) (records int64) {
	for _, end := range ends {
		records += int64(end)
	}
	return records
}

// CheckStored waits until every partition answers, and fails unless each holds exactly the records acknowledged.
func (t *Topic) CheckStored(ctx context.Context) error {
	stored, err := t.awaitEnds(ctx)
	if err != nil {
		return err
	}
	for partition, end := range stored {
		if end != t.ends[partition] {
			return fmt.Errorf("partition %d of %s holds %d records, but %d were acknowledged", partition, t.Name, end, t.ends[partition])
		}
	}
	return nil
}

// Verify is CheckStored, and then compares the middle and last batch of some partitions with what was sent.
func (t *Topic) Verify(ctx context.Context) error {
	if err := t.CheckStored(ctx); err != nil {
		return err
	}
	for _, r := range t.routes {
		for _, partition := range r.partitions[:min(len(r.partitions), readBackPartitions)] {
			end := t.ends[partition]
			if end == 0 {
				continue
			}
			for _, offset := range []id.Offset{end / 2, end - 1} {
				if err := t.readBack(ctx, r.node, partition, offset); err != nil {
					return fmt.Errorf("read back offset %d of partition %d of %s: %w", offset, partition, t.Name, err)
				}
			}
		}
	}
	return nil
}

// namedFetch stops the client from choosing a version that needs topic ids.
type namedFetch struct{ *kmsg.FetchRequest }

func (namedFetch) MaxVersion() int16 { return fetchVersion }

func (t *Topic) readBack(ctx context.Context, node, partition int32, offset id.Offset) error {
	batches, err := t.fetch(ctx, node, partition, offset, int32(len(t.template.batch)), 0)
	if err != nil {
		return err
	}
	return t.template.check(batches)
}

func (t *Topic) fetch(ctx context.Context, node, partition int32, offset id.Offset, maxBytes, waitMillis int32) ([]byte, error) {
	request := kmsg.NewPtrFetchRequest()
	request.MinBytes, request.MaxBytes, request.MaxWaitMillis = 1, maxBytes, waitMillis
	request.Topics = []kmsg.FetchRequestTopic{{Topic: t.Name, Partitions: []kmsg.FetchRequestTopicPartition{fetchFrom(partition, offset)}}}
	response, err := t.client.Broker(int(node)).Request(ctx, namedFetch{request})
	if err != nil {
		return nil, err
	}
	topics := response.(*kmsg.FetchResponse).Topics
	if len(topics) != 1 || len(topics[0].Partitions) != 1 {
		return nil, errors.New("the answer does not name the partition")
	}
	return topics[0].Partitions[0].RecordBatches, kerr.ErrorForCode(topics[0].Partitions[0].ErrorCode)
}

// retry rides out the errors of a topic or broker that is still starting. The pause grows with the wait, so that
// asking costs little and overshoots by 2% at most.
func retry(ctx context.Context, ask func() error) error {
	for began := time.Now(); ; {
		err := ask()
		waited := time.Since(began)
		if !kerr.IsRetriable(err) || waited > adminTimeout {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(max(shortestRetry, waited/50)):
		}
	}
}

// awaitEnds returns once each partition's leader has told its end offset.
func (t *Topic) awaitEnds(ctx context.Context) ([]id.Offset, error) {
	ends := make([]id.Offset, t.shape.Partitions)
	if err := retry(ctx, func() error { return t.askEnds(ctx, ends) }); err != nil {
		return nil, fmt.Errorf("wait for the partitions of %s: %w", t.Name, err)
	}
	return ends, nil
}

func (t *Topic) askEnds(ctx context.Context, ends []id.Offset) error {
	if err := t.askRoutes(ctx); err != nil {
		return err
	}
	for _, r := range t.routes {
		// One partition goes first, which spares a broker that is still starting from refusing thousands.
		for _, partitions := range [][]int32{r.partitions[len(r.partitions)-1:], r.partitions} {
			if err := t.listEnds(ctx, r.node, partitions, ends); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *Topic) listEnds(ctx context.Context, node int32, partitions []int32, ends []id.Offset) error {
	asked := kmsg.ListOffsetsRequestTopic{Topic: t.Name}
	for _, partition := range partitions {
		asked.Partitions = append(asked.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: partition, CurrentLeaderEpoch: -1, Timestamp: -1})
	}
	request := kmsg.NewPtrListOffsetsRequest()
	request.Topics = []kmsg.ListOffsetsRequestTopic{asked}
	response, err := request.RequestWith(ctx, t.client.Broker(int(node)))
	if err != nil {
		return err
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != len(partitions) {
		return errors.New("a ListOffsets answer leaves partitions out")
	}
	for _, p := range response.Topics[0].Partitions {
		if err := t.checkPartition(p.Partition, p.ErrorCode); err != nil {
			return err
		}
		ends[p.Partition] = id.Offset(p.Offset)
	}
	return nil
}

func (t *Topic) checkPartition(partition int32, code int16) error {
	if partition < 0 || int(partition) >= t.shape.Partitions {
		return fmt.Errorf("the broker names partition %d, which the topic was not given", partition)
	}
	return kerr.ErrorForCode(code)
}

func (t *Topic) askRoutes(ctx context.Context) error {
	response, err := t.metadataRequest().RequestWith(ctx, t.client)
	if err != nil {
		return err
	}
	states, err := t.states(response)
	if err != nil {
		return err
	}
	led := map[int32][]int32{}
	for _, p := range states {
		if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
			return err
		}
		led[p.Leader] = append(led[p.Leader], p.Partition)
	}
	t.routes = nil
	for _, node := range slices.Sorted(maps.Keys(led)) {
		i := slices.IndexFunc(response.Brokers, func(b kmsg.MetadataResponseBroker) bool { return b.NodeID == node })
		if i < 0 {
			return kerr.LeaderNotAvailable
		}
		slices.Sort(led[node])
		addr := net.JoinHostPort(response.Brokers[i].Host, strconv.Itoa(int(response.Brokers[i].Port)))
		t.routes = append(t.routes, route{node: node, addr: addr, partitions: led[node]})
	}
	return nil
}
