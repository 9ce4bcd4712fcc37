package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// startFranz runs franz-go's producer and consumers until the context ends, and returns the way to send through them.
func (l *load) startFranz(ctx context.Context) (send func(*kgo.Record), err error) {
	log, err := os.Create(filepath.Join(l.dir, "franz-go.log"))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = log.Close() })
	common := func(who string, options ...kgo.Opt) []kgo.Opt {
		prefix := func() string { return time.Now().Format(timeOfDay) + " " + who + " " }
		return append(options, kgo.WithContext(ctx), kgo.WithLogger(kgo.BasicLogger(log, kgo.LogLevelInfo, prefix)),
			kgo.DialTimeout(requestTimeout/2), kgo.RequestTimeoutOverhead(requestTimeout/2))
	}
	for i := range l.members() {
		consumer, err := l.topic.Consumer(common(fmt.Sprint("consumer-", i+1), kgo.ConsumerGroup(franz.String()), kgo.FetchMaxWait(time.Second/2),
			kgo.SessionTimeout(sessionTimeout), kgo.RebalanceTimeout(2*sessionTimeout), kgo.HeartbeatInterval(heartbeatInterval),
			kgo.AutoCommitInterval(time.Second))...)
		if err != nil {
			return nil, err
		}
		l.running.Go(func() { l.pollFranz(ctx, consumer) })
	}
	producer, err := l.topic.Producer(common("producer", kgo.ProduceRequestTimeout(requestTimeout/2))...)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, producer.Close)
	answered := func(r *kgo.Record, err error) {
		if err == nil {
			l.acknowledged(franz, r)
		} else if ctx.Err() == nil {
			l.ledger.Fail(fmt.Errorf("%v: send to partition %d: %w", franz, r.Partition, err))
		}
	}
	return func(r *kgo.Record) { producer.Produce(ctx, r, answered) }, nil
}

func (l *load) pollFranz(ctx context.Context, consumer *kgo.Client) {
	defer consumer.Close()
	for fetches := consumer.PollFetches(ctx); ctx.Err() == nil; fetches = consumer.PollFetches(ctx) {
		for _, e := range fetches.Errors() {
			if passing(e.Err) {
				l.disturbed(franz, e.Err)
			} else {
				l.ledger.Fail(fmt.Errorf("%v: poll of partition %d: %w", franz, e.Partition, e.Err))
			}
		}
		for r := range fetches.RecordsAll() {
			l.consumed(franz, r)
		}
	}
}

// passing says whether franz-go is only telling of trouble that it will get over by itself.
func passing(err error) bool {
	_, rejoining := errors.AsType[*kgo.ErrGroupSession](err)
	_, unreachable := errors.AsType[*net.OpError](err)
	return rejoining || unreachable || kerr.IsRetriable(err) && !errors.Is(err, kerr.CorruptMessage)
}
