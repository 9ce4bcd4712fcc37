package kafka

import (
	"fmt"
	"math"
	"reflect"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// The limits on a request's size, besides socket.request.max.bytes. A decoded request can take 96 times its frame.
const (
	smallRequest  = 64 << 10
	mediumRequest = 1 << 20
	largeRequest  = 8 << 20
	anyRequest    = 1 << 31
)

const (
	// maxEntries is the most that a request's lists may hold together: enough to name every partition that a node can
	// have, each in a topic of its own.
	maxEntries = 250_000
	// maxString is Kafka's limit. Flexible versions can spell a longer one, which neither the older ones nor the stored
	// records could repeat.
	maxString = math.MaxInt16
)

// checkContents holds a decoded request to maxEntries and maxString.
func checkContents(req kmsg.Request) error {
	var m measure
	switch m.add(reflect.ValueOf(req)); {
	case m.entries > maxEntries:
		return fmt.Errorf("its lists have %d entries, over the limit of %d", m.entries, maxEntries)
	case m.longest > maxString:
		return fmt.Errorf("it has a string of %d bytes, over the limit of %d", m.longest, maxString)
	}
	return nil
}

type measure struct{ entries, longest int }

func (m *measure) add(v reflect.Value) {
	switch kind := v.Kind(); {
	case kind == reflect.String:
		m.longest = max(m.longest, v.Len())
	case kind == reflect.Pointer:
		m.add(v.Elem())
	case kind == reflect.Struct:
		for i := range v.NumField() {
			m.add(v.Field(i))
		}
	case kind == reflect.Slice && v.Type().Elem().Kind() != reflect.Uint8:
		m.entries += v.Len()
		for i := 0; i < v.Len() && m.entries <= maxEntries; i++ {
			m.add(v.Index(i))
		}
	}
}

// seen finds the repeats in a request. Where a short question has a long answer, they could ask for any amount of memory.
type seen[K comparable] map[K]bool

func (s seen[K]) again(key K) bool {
	repeated := s[key]
	s[key] = true
	return repeated
}
