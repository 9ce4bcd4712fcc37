package load

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/id"
)

// connect opens a connection for the next worker in turn, and gives it the client that build returns.
func (r *run) connect(ctx context.Context, addr string, build func(*worker, *conn) client) error {
	if len(r.workers) < r.plan.Threads {
		w, err := newWorker(r)
		if err != nil {
			return err
		}
		r.workers = append(r.workers, w)
	}
	c, err := dial(ctx, addr)
	if err != nil {
		return err
	}
	w := r.workers[r.clients%r.plan.Threads]
	w.conns, w.clients = append(w.conns, c), append(w.clients, build(w, c))
	r.clients++
	return nil
}

func (r *run) addProducers(ctx context.Context) error {
	topic := r.plan.Topic
	if topic == nil {
		return nil
	}
	producers, requestBytes := int64(topic.shape.Producers), topic.shape.requestBytes()
	quota := int64(math.MaxInt64)
	if r.plan.MaxBytes > 0 {
		quota = (r.plan.MaxBytes-1)/(producers*requestBytes) + 1
	}
	var gap time.Duration
	if r.plan.Rate > 0 {
		gap = time.Duration(float64(requestBytes) / r.plan.Rate * float64(time.Second))
	}
	r.unfinished.Add(producers)
	for i := range producers {
		route := topic.routes[int(i)%len(topic.routes)]
		if len(route.partitions) < topic.shape.Batches {
			return fmt.Errorf("broker %d leads only %d partitions: choose more, or fewer batches a request", route.node, len(route.partitions))
		}
		granted, err := topic.producerID(ctx)
		if err != nil {
			return err
		}
		err = r.connect(ctx, route.addr, func(w *worker, c *conn) client {
			return &producer{
				worker: w, conn: c, id: id.Producer(granted.ProducerID), epoch: granted.ProducerEpoch,
				partitions: route.partitions, first: i * int64(len(route.partitions)) / producers,
				quota: quota, firstDue: time.Duration(i) * gap, interval: time.Duration(producers) * gap,
			}
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (t *Topic) producerID(ctx context.Context) (granted *kmsg.InitProducerIDResponse, err error) {
	err = retry(ctx, func() error {
		if granted, err = kmsg.NewPtrInitProducerIDRequest().RequestWith(ctx, t.client.Broker(int(t.routes[0].node))); err != nil {
			return err
		}
		return kerr.ErrorForCode(granted.ErrorCode)
	})
	if err != nil {
		return nil, fmt.Errorf("get a producer id: %w", err)
	}
	return granted, nil
}

func (r *run) addConsumers(ctx context.Context) error {
	topic := r.plan.Topic
	for range r.plan.Consumers {
		for _, route := range topic.routes {
			err := r.connect(ctx, route.addr, func(w *worker, c *conn) client {
				tail := newConsumer(w, c, topic, route.partitions)
				for _, partition := range route.partitions {
					tail.positions[partition].next = topic.ends[partition]
				}
				return tail
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *run) addReplay(ctx context.Context) error {
	replay := r.plan.Replay
	if replay.Topic == nil {
		return nil
	}
	for _, route := range replay.Topic.routes {
		for i := range replay.Consumers {
			n := len(route.partitions)
			share := route.partitions[i*n/replay.Consumers : (i+1)*n/replay.Consumers]
			var records int64
			for _, partition := range share {
				records += int64(replay.Topic.ends[partition])
			}
			if records == 0 {
				return errors.New("a replaying consumer has nothing to read: fill the topic first")
			}
			err := r.connect(ctx, route.addr, func(w *worker, c *conn) client {
				reader := newConsumer(w, c, replay.Topic, share)
				reader.replay, reader.remaining = true, records
				if replay.Rate > 0 {
					pass := float64(replay.Topic.Bytes()) / replay.Rate * float64(time.Second)
					reader.perRecord = pass / float64(records)
				} else {
					r.unfinished.Add(1)
				}
				return reader
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}
