package controller

import (
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"

	"millrace/shard/meta"
)

// maxMessage keeps a message that quotes a request within what a protocol string can hold.
const maxMessage = 1000

// refusal is why one item of a request was not carried out. Nil is success.
type refusal struct {
	code    int16
	message string
}

func refuse(kind *kerr.Error, format string, args ...any) *refusal {
	message := fmt.Sprintf(format, args...)
	message = strings.ToUpper(message[:1]) + message[1:min(len(message), maxMessage)] // a Go error starts in lower case
	return &refusal{kind.Code, strings.ToValidUTF8(message, "?")}
}

func checkTopicName(name string) *refusal {
	if err := meta.ValidTopicName(name); err != nil {
		return refuse(kerr.InvalidTopicException, "%v", err)
	}
	return nil
}

// wire returns the ErrorCode and ErrorMessage of a response.
func (r *refusal) wire() (int16, *string) {
	if r == nil {
		return 0, nil
	}
	return r.code, &r.message
}

func unknownTopic(name string) *refusal {
	return refuse(kerr.UnknownTopicOrPartition, "The topic '%s' does not exist.", name)
}

// tally counts how often each key occurs among items.
func tally[T any, K comparable](items []T, key func(T) K) map[K]int {
	counts := make(map[K]int, len(items))
	for _, item := range items {
		counts[key(item)]++
	}
	return counts
}

// splitRepeats returns the items whose key occurs once, and the first item of each key that occurs more often.
func splitRepeats[T any, K comparable](items []T, key func(T) K) (single, repeated []T) {
	counts := tally(items, key)
	for _, item := range items {
		switch k := key(item); {
		case counts[k] == 1:
			single = append(single, item)
		case counts[k] > 1:
			repeated, counts[k] = append(repeated, item), 0
		}
	}
	return single, repeated
}
