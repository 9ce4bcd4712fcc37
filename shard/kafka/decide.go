package kafka

import (
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"millrace/shard/controller"
)

const (
	// defaultTimeout is for requests that state none.
	defaultTimeout = 30 * time.Second
	// leastTimeout leaves time for a flush, which Kafka does not wait for and so no client has allowed for.
	leastTimeout = time.Second
	// briefTimeout is for decisions that a client did not ask for, and which hold up its connection.
	briefTimeout = 2 * time.Second
)

// timeout is how long a request that states so many milliseconds may wait.
func timeout(millis int32) time.Duration {
	if millis <= 0 {
		return defaultTimeout
	}
	return max(time.Duration(millis)*time.Millisecond, leastTimeout)
}

// decide serves an API that is one decision of the controller, wherever that is.
func decide(c *call, req kmsg.Request) {
	var millis int32
	if timed, ok := req.(kmsg.TimeoutRequest); ok {
		millis = timed.Timeout()
	}
	c.shard.Decide(controller.KafkaRequest(req), timeout(millis), func(response []byte) {
		c.replyFromWorker(func() kmsg.Response { return controller.KafkaResponse(req, response) })
	})
}

// autoCreate makes topics with the default settings, and reports an error code for each: 0 if it exists or may yet.
func (c *call) autoCreate(names []string, done func(codes map[string]int16)) {
	c.shard.Decide(controller.AutoCreateRequest(names), briefTimeout, func(response []byte) {
		byName, codes := map[string]int16{}, controller.AutoCreateResponse(response)
		for i, name := range names {
			if byName[name] = 0; i < len(codes) {
				byName[name] = codes[i]
			}
		}
		done(byName)
	})
}
