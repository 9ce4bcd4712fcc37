package launch

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/bench/wire"
)

const (
	// Short, because the time to the first answer is a benchmark figure.
	probeInterval = 2 * time.Millisecond
	probeTimeout  = 5 * time.Second
)

func (b *Broker) awaitAnswer(ctx context.Context, brokers int) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		err := probe(ctx, b.Addr, brokers)
		if err == nil {
			b.FirstAnswer = time.Since(b.began)
			return nil
		}
		select {
		case <-b.exited:
			return b.Died()
		case <-ctx.Done():
			return fmt.Errorf("%s gave no answer (%w); see %s: %w", b.program.Name(), err, b.LogPath(), ctx.Err())
		case <-time.After(probeInterval):
		}
	}
}

func probe(ctx context.Context, addr string, brokers int) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	response, err := wire.Ask(ctx, addr, &kmsg.MetadataRequest{Version: 4, Topics: []kmsg.MetadataRequestTopic{}})
	if err != nil {
		return err
	}
	if listed := len(response.(*kmsg.MetadataResponse).Brokers); listed < brokers {
		return fmt.Errorf("it lists %d of %d brokers", listed, brokers)
	}
	return nil
}
