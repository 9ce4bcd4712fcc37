package main

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Positions in a request frame.
const (
	sizeEnd    = 4
	versionAt  = 6
	clientIDAt = 12
)

var frameScenarios = []scenario{
	{name: "frames/malformed", run: malformedFrames},
	{name: "frames/every-api", run: malformedBodies},
}

// sendRaw records the answer to arbitrary bytes, on a connection of their own. Any answer is read as resp.
func (s *session) sendRaw(label string, raw []byte, resp kmsg.Response) {
	c := s.connect("")
	defer c.close()
	call{s: s, conn: c, resp: resp, sendErr: c.write(raw), damaged: true}.record(label)
}

// resized gives a frame the size that it now has.
func resized(frame []byte) []byte {
	return slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(len(frame)-sizeEnd)), frame[sizeEnd:])
}

func overwrite(frame []byte, at int, with ...byte) []byte {
	return slices.Replace(slices.Clone(frame), at, at+len(with), with...)
}

func malformedFrames(s *session) {
	req := &kmsg.MetadataRequest{Version: 4, Topics: []kmsg.MetadataRequestTopic{}}
	good := (&conn{}).frame(req)
	const bodyAt = clientIDAt + 2
	send := func(label string, raw []byte) { s.sendRaw(label, raw, req.ResponseKind()) }
	send("size zero", make([]byte, sizeEnd))
	send("negative size", overwrite(good, 0, 0xff))
	send("size past the limit", overwrite(good, 0, 0x7f))
	send("not Kafka at all", []byte("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"))
	send("half a header", resized(good[:versionAt+3]))
	send("unknown API", overwrite(good, sizeEnd, 0x70, 0))
	send("negative API", overwrite(good, sizeEnd, 0xff, 0xff))
	send("negative version", overwrite(good, versionAt, 0xff, 0xff))
	send("client id longer than the frame", overwrite(good, clientIDAt, 0x10, 0))
	send("null client id", overwrite(good, clientIDAt, 0xff, 0xff))
	send("list longer than the frame", overwrite(good, bodyAt, 0x7f, 0xff, 0xff, 0xff))
	send("bytes after the body", resized(append(slices.Clone(good), 1, 2, 3)))

	tagged := metadata(offsetsTopic)
	tagged.UnknownTags.Set(math.MaxInt8, []byte("from a newer client"))
	s.ask("unknown tag", tagged)

	// The answer to a version from the future is in version 0, and the connection stays open.
	future := s.main.frame(&kmsg.ApiVersionsRequest{Version: 99, ClientSoftwareName: "parity", ClientSoftwareVersion: "1"})
	call{s: s, conn: s.main, resp: &kmsg.ApiVersionsResponse{}, sendErr: s.main.write(future), damaged: true}.record("ApiVersions from the future")
	s.observe("still connected", s.main.socket != nil)
	s.ask("afterwards", req)
}

func malformedBodies(s *session) {
	for _, api := range slices.Sorted(maps.Keys(s.plan.advertised)) {
		if api.Request() == nil || api == kmsg.ApiVersions {
			continue
		}
		frame := func(version int16) ([]byte, kmsg.Response) {
			req := api.Request()
			req.SetVersion(version)
			return s.main.frame(req), req.ResponseKind()
		}
		served := s.plan.sendable(api)
		for version := served.oldest; version <= served.newest; version++ {
			raw, resp := frame(version)
			s.sendRaw("last byte missing", resized(raw[:len(raw)-1]), resp)
		}
		raw, resp := frame(99)
		s.sendRaw("version from the future", raw, resp)
		if served.oldest > 0 {
			raw, resp = frame(served.oldest - 1)
			s.sendRaw("version no longer served", raw, resp)
		}
	}
}
