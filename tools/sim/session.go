package main

import (
	"bytes"
	"encoding/binary"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// session is a client's end of a connection: the requests in flight, and the bytes of their responses.
type session struct {
	world       *world
	transmit    func(frame []byte)
	inbound     bytes.Buffer
	pending     []exchange
	correlation int32
	closed      bool
}

// exchange is a request in flight. done is told whether it was answered.
type exchange struct {
	correlation int32
	response    kmsg.Response
	done        func(answered bool)
}

// send queues a request. done gets nil if the connection ends first.
func send[R kmsg.Response](s *session, req kmsg.Request, done func(R)) {
	s.correlation++
	response := req.ResponseKind()
	s.pending = append(s.pending, exchange{s.correlation, response, func(answered bool) {
		var typed R
		if answered {
			typed, _ = response.(R)
		}
		done(typed)
	}})
	s.transmit(new(kmsg.RequestFormatter).AppendRequest(nil, req, s.correlation))
}

// frameSize is that of the first response, or 0 if it is not whole.
func (s *session) frameSize() int {
	if in := s.inbound.Bytes(); len(in) >= 4 && len(in)-4 >= int(binary.BigEndian.Uint32(in)) {
		return 4 + int(binary.BigEndian.Uint32(in))
	}
	return 0
}

func (s *session) receive() {
	for size := s.frameSize(); size > 0; size = s.frameSize() {
		frame := bytes.Clone(s.inbound.Next(size))
		_, _ = s.world.digest.Write(frame) // it never fails
		r := kbin.Reader{Src: frame[4:]}
		require(len(s.pending) > 0 && r.Int32() == s.pending[0].correlation, errWrong, "a response came out of turn")
		e := s.pending[0]
		if s.pending = s.pending[1:]; e.response.IsFlexible() {
			kmsg.SkipTags(&r)
		}
		err := e.response.ReadFrom(r.Src)
		require(err == nil, errWrong, "a response does not decode: %w", err)
		e.done(true)
	}
}

// end takes the responses that have come, and gives up on the rest.
func (s *session) end() {
	s.receive()
	s.closed = true
	for _, e := range s.pending {
		e.done(false)
	}
	s.pending = nil
}
