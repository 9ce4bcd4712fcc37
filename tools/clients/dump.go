package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"millrace/wal/batch"
)

var (
	dumpedRecord = regexp.MustCompile(`^\| offset: (\d+) .* key: (\S+) payload: (\S+)$`)
	dumpedBatch  = regexp.MustCompile(`^baseOffset: .* isvalid: true$`)
	dumpHeading  = regexp.MustCompile(`^(Dumping |Log starting offset: 0$)`)
)

// dumpSegments has Kafka read the first segment of a plain topic and of a compacted one.
func (s *suite) dumpSegments(ctx context.Context) error {
	for _, topic := range []struct{ policy, file string }{{"delete", "00000000000000000000.log"}, {"compact", "00000000000000000000.*.log"}} {
		name := "dump-" + topic.policy
		want, err := s.fillSegment(ctx, name, topic.policy)
		if err != nil {
			return err
		}
		var file string
		if err := await(ctx, func() (err error) {
			file, err = findSealed(filepath.Join(s.broker.DataDir, name+"-0.*", topic.file))
			return err
		}); err != nil {
			return err
		}
		out, err := output(s.tool(ctx, "DumpLogSegments", "--deep-iteration", "--print-data-log", "--files", file))
		if err == nil {
			err = checkDump(out, want)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	return nil
}

// fillSegment writes a batch in each codec, then one that rolls the segment. It returns "offset key value" for each
// record that the first segment must end up with.
func (s *suite) fillSegment(ctx context.Context, topic, policy string) (want []string, err error) {
	if err := s.createTopic(ctx, topic, 1, map[string]*string{"cleanup.policy": &policy, "segment.bytes": new("1048576")}); err != nil {
		return nil, err
	}
	const perBatch, rewritten = 100, 30 // the first keys of each batch come again in the next
	values := sampleValues(topic)
	for b, codec := range codecs {
		var records []*kgo.Record
		for i := range perBatch {
			offset, key := b*perBatch+i, fmt.Sprint(codec, i)
			if i < rewritten {
				key = fmt.Sprint("again", i)
			}
			records = append(records, kgo.KeyStringRecord(key, values[offset]))
			if policy == "delete" || i >= rewritten || b == len(codecs)-1 {
				want = append(want, fmt.Sprint(offset, " ", key, " ", values[offset]))
			}
		}
		if err := s.writeRecords(ctx, topic, records, kgo.ProducerBatchCompression(franzCodecs[codec])); err != nil {
			return nil, err
		}
	}
	roller := kgo.KeySliceRecord([]byte("roll"), make([]byte, 1<<20-1000))
	return want, s.writeRecords(ctx, topic, []*kgo.Record{roller}, kgo.ProducerBatchCompression(kgo.NoCompression()), kgo.ProducerBatchMaxBytes(1<<20))
}

// findSealed returns the one file that matches pattern, once it has been cut to the length of its batches.
func findSealed(pattern string) (string, error) {
	files, _ := filepath.Glob(pattern) // fails only on a malformed pattern
	if len(files) != 1 {
		return "", fmt.Errorf("%d files match %s, want 1", len(files), pattern)
	}
	data, err := os.ReadFile(files[0])
	whole := 0
	for b := range batch.Split(data) {
		whole += len(b)
	}
	if err == nil && (whole == 0 || whole != len(data)) {
		err = fmt.Errorf("%s has %d bytes, of which %d are batches", files[0], len(data), whole)
	}
	return files[0], err
}

// checkDump accepts only valid batches that hold exactly the wanted records.
func checkDump(out, want []string) error {
	var got []string
	for _, line := range out {
		if m := dumpedRecord.FindStringSubmatch(line); m != nil {
			got = append(got, strings.Join(m[1:], " "))
		} else if !dumpedBatch.MatchString(line) && !dumpHeading.MatchString(line) {
			return fmt.Errorf("the dump says: %.500s", line)
		}
	}
	return sameValues(got, want)
}
