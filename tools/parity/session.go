package main

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const pollInterval = 10 * time.Millisecond

// step is one recorded answer.
type step struct {
	label   string
	api     kmsg.Key
	version int16
	answer  *node
	// wellFormed is false for a damaged frame, which does not count as exercising its API.
	wellFormed bool
}

type transcript struct {
	steps   []step
	aborted string // why the scenario could not go on, if it could not
}

// session is one round's conversation with one broker. What ask returns is compared; what try returns is not.
type session struct {
	*normalizer
	transcript
	plan    *plan
	broker  *broker
	apis    []kmsg.Key
	version int16
	main    *conn
	conns   []*conn
	marker  topic // its settings show how far the broker has applied admin writes
	marks   int
}

// name makes a topic or group name that belongs to this round.
func (s *session) name(short string) string { return s.prefix + short }

func (s *session) connect(clientID string) *conn {
	c := &conn{addr: s.broker.addr, clientID: clientID}
	s.conns = append(s.conns, c)
	return c
}

func (s *session) hangUp() {
	for _, c := range s.conns {
		c.close()
	}
}

// abort ends the scenario, which fails the run.
func (s *session) abort(format string, args ...any) {
	s.aborted = s.text(fmt.Sprintf(format, args...))
	runtime.Goexit()
}

func (s *session) versionOf(api kmsg.Key) int16 {
	r := s.plan.sendable(api)
	if slices.Contains(s.apis, api) {
		return min(max(s.version, r.oldest), r.newest)
	}
	return r.newest
}

// call is a request whose answer has not been read yet.
type call struct {
	s       *session
	conn    *conn
	resp    kmsg.Response
	sendErr error
	damaged bool
}

// send writes a request at this round's version, and does not wait.
func (s *session) send(c *conn, req kmsg.Request) call {
	req.SetVersion(s.versionOf(kmsg.Key(req.Key())))
	return call{s: s, conn: c, resp: req.ResponseKind(), sendErr: c.write(c.frame(req))}
}

// receive returns the answer in normal form. A closed connection is an answer too, and leaves c.resp empty.
func (c call) receive(label string) *node {
	canonical, err := false, c.sendErr
	if err == nil {
		canonical, err = c.conn.read(c.resp)
	}
	if closedByPeer(err) {
		c.conn.close()
		return &node{value: "connection closed"}
	}
	if err != nil {
		c.s.abort("%s: %v", label, err)
	}
	answer := c.s.response(c.resp)
	answer.add("(canonical encoding)", &node{value: strconv.FormatBool(canonical)})
	return answer
}

// record waits for the answer and adds it to the transcript.
func (c call) record(label string) kmsg.Response {
	version := c.resp.GetVersion()
	c.s.steps = append(c.s.steps, step{label, kmsg.Key(c.resp.Key()), version, c.receive(label), !c.damaged})
	return c.resp
}

// ask sends a request and records its answer.
func (s *session) ask(label string, req kmsg.Request) kmsg.Response {
	return s.send(s.main, req).record(label)
}

// observe adds a fact to the answer recorded last.
func (s *session) observe(what string, holds bool) {
	s.steps[len(s.steps)-1].answer.add("("+what+")", &node{value: strconv.FormatBool(holds)})
}

// forget leaves the parts of a given name out of the answer recorded last.
func (s *session) forget(name string) { s.steps[len(s.steps)-1].answer.prune(name) }

// try sends a request that only prepares the ground, at its newest version.
func (s *session) try(req kmsg.Request) kmsg.Response {
	api := kmsg.Key(req.Key())
	req.SetVersion(s.plan.sendable(api).newest)
	c := call{s: s, conn: s.main, resp: req.ResponseKind(), sendErr: s.main.write(s.main.frame(req))}
	if c.receive(api.Name()); s.main.socket == nil {
		s.abort("%s: the broker closed the connection", api.Name())
	}
	return c.resp
}

// must aborts if a preparing request failed.
func (s *session) must(what string, code int16) {
	if code != 0 {
		s.abort("%s: %s", what, errorName(code))
	}
}

func (s *session) await(what string, holds func() bool) {
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			s.abort("waited %v for %s", patience, what)
		}
	}
}

// settle returns once the broker has applied every admin write answered so far. Kafka answers from its controller
// and applies later, in order. It shows a change before it has finished acting on it, so this takes two.
func (s *session) settle() {
	if s.marker.name == "" {
		s.marker = s.createTopic(foreignMark, 1)
	}
	for range 2 {
		s.marks++
		const key = "flush.messages"
		mark := strconv.Itoa(s.marks)
		s.must("mark a topic", first(as[*kmsg.IncrementalAlterConfigsResponse](s.try(
			alterIncrementally(topicResource(s.marker.name), set(key, mark)))).Resources).ErrorCode)
		s.await("admin writes to be applied", func() bool {
			resp := as[*kmsg.DescribeConfigsResponse](s.try(describeConfigs(topicResource(s.marker.name), key)))
			value := first(first(resp.Resources).Configs).Value
			return value != nil && *value == mark
		})
	}
}

// as gives an answer the type that its request implies.
func as[R kmsg.Response](resp kmsg.Response) R { return resp.(R) }

// first is the zero value for an empty list, so that a scenario goes on after a wrong answer.
func first[T any](list []T) (head T) {
	if len(list) > 0 {
		return list[0]
	}
	return head
}
