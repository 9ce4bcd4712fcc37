package wal

import (
	"testing"

	"millrace/raftlite"
	"millrace/shard/mem"
	"millrace/wal/batch"
)

func FuzzFrames(f *testing.F) {
	frame := make([]byte, headerSize)
	(&header{salt: 7, seq: 1, length: headerSize}).put(frame)
	f.Add(frame)
	f.Fuzz(func(t *testing.T, data []byte) {
		h, ok := parseHeader(data)
		if ok {
			again := make([]byte, headerSize)
			if h.put(again); string(again) != string(data[:headerSize]) {
				t.Fatalf("header %x is written back as %x", data[:headerSize], again)
			}
		}
		j := &scanned{frames: map[uint64][]record{}}
		if collectFrames(data, h.salt, []*scanned{j}); len(j.frames) > mem.RoundUp(len(data))/mem.Page {
			t.Fatalf("%d bytes hold %d frames", len(data), len(j.frames))
		}
	})
}

func FuzzRecords(f *testing.F) {
	r := newRig(f)
	f.Add(appendState(nil, r.log))
	r.stop()
	f.Add(appendControl(appendVote(nil, prefix{1, 2}, raftlite.Fresh), prefix{1, 2}, []byte("control")))
	run := batch.Build(0, []batch.Record{{Value: []byte("run")}})
	f.Add(append(appendInline(nil, prefix{1, 2}, 0, sumOfRun(0, run), int64(len(run))), run...))
	headers := make([]byte, batch.HeaderSize)
	f.Add(append(appendDirect(nil, prefix{1, 2}, &direct{to: mem.Page, headers: headers}), headers...))
	f.Fuzz(func(t *testing.T, payload []byte) {
		records, _, ok := parseRecords(payload)
		if !ok {
			return
		}
		// No record ends where a shorter one could, so a frame that is cut short never passes for the whole.
		if len(payload) > 0 {
			if shorter, _, ok := parseRecords(payload[:len(payload)-1]); ok {
				t.Fatalf("%d records decode, and %d without the last byte", len(records), len(shorter))
			}
		}
	})
}
