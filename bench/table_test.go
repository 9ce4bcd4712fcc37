package bench

import (
	"os"
	"strings"
	"testing"
)

func measured(variants map[string][]round) *rowResult {
	return &rowResult{Setup: "setup", MemoryLimited: true, Fio: fioSamples{Write: []float64{900, 1000, 1200}}, Variants: variants}
}

func plainly(rounds ...round) *rowResult { return measured(map[string][]round{plain: rounds}) }

func wantLines(t *testing.T, number int, kafka, millrace map[int]*rowResult, lines ...string) {
	t.Helper()
	got := table(Options{Rows: []int{number}}.selected(), &results{Rows: kafka}, &results{Rows: millrace})
	for _, want := range lines {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

func TestTableShowsMedianSpreadRatioAndVerdict(t *testing.T) {
	kafka := measured(map[string][]round{
		plain:    {{byteRate: 900, cpuPerGB: 0.8}, {byteRate: 700, cpuPerGB: 0.8}, {byteRate: 800, cpuPerGB: 0.8}},
		flushing: {{byteRate: 300}},
	})
	wantLines(t, 1, map[int]*rowResult{1: kafka}, map[int]*rowResult{1: plainly(round{byteRate: 1200, cpuPerGB: 0.4001, brokerBusy: 99})},
		"| 1 bulk | MB/s | 800 (700 to 900) | 1,200 | 1.50x | 1.5x | yes |",
		"| CPU-s per GB | 0.800 (0.800 to 0.800) | 0.400 | 1.99x | 2x | **no** |",
		"| MB/s, Kafka with flush.messages=1 | 300 | 1,200 | 4.00x |  |  |",
		"| broker (broker 99%, load 0%, disk 0%) |",
		"durable writes 1,000 (900 to 1,200)")
}

func TestAFullDiskOrLoadExcusesOnlyThePerSecondTarget(t *testing.T) {
	kafka := map[int]*rowResult{2: plainly(round{byteRate: 400, cpuPerGB: 3})}
	for _, c := range []struct {
		disk, load float64
		want       string
	}{{850, 50, "yes, at the disk's limit"}, {500, 95, "yes, at the load's limit"}, {849, 94, "**no**"}} {
		ours := plainly(round{byteRate: 500, cpuPerGB: 1, diskWrites: c.disk, loadBusy: c.load})
		wantLines(t, 2, kafka, map[int]*rowResult{2: ours}, "| 1.25x | 2.5x | "+c.want+" |", "| 3.00x | 4x | **no** |")
	}
}

func TestThroughputWinNeedsTheMemoryLimit(t *testing.T) {
	kafka := plainly(round{byteRate: 100})
	kafka.MemoryLimited = false
	wantLines(t, 2, map[int]*rowResult{2: kafka}, map[int]*rowResult{2: plainly(round{byteRate: 900})}, "| 9.00x | 2.5x | not judged")
}

func TestDisturbedLatencyMeetsKafkasBetterFiguresAndOurQuietOnes(t *testing.T) {
	kafka := measured(map[string][]round{plain: {{p50: 1, p99: 400}}, unlimited: {{p50: 2, p99: 100}}})
	wantLines(t, 10, map[int]*rowResult{10: kafka}, map[int]*rowResult{9: plainly(round{p99: 2}), 10: plainly(round{p50: 1.5, p99: 5})},
		"| p50, ms | 1.00 | 1.50 | 0.66x | 1x | **no** |",
		"| p99, ms | 100 | 5.00 | 20.00x | 10x | yes |",
		"own row 9 | 2.00 | 5.00 | 0.40x | 0.5x | **no** |")
}

func TestOneHalfAloneGetsNoVerdictAndShowsItsScaling(t *testing.T) {
	ours := measured(map[string][]round{plain: {{byteRate: 900}}, shardsVariant(1): {{byteRate: 250}}, shardsVariant(2): {{byteRate: 480}}})
	wantLines(t, 2, nil, map[int]*rowResult{2: ours}, "| MB/s | - | 900 |  | 2.5x |  |", "shards=1 | - | 250 |", "shards=2 | - | 480 |")
}

func TestAnElectionInAnyRoundFailsMillracesRow(t *testing.T) {
	kafka := map[int]*rowResult{15: plainly(round{idleCPU: 50, elections: 2}, round{idleCPU: 50, elections: 3})}
	quiet := round{idleCPU: 1, elections: 0}
	wantLines(t, 15, kafka, map[int]*rowResult{15: plainly(quiet)}, "| 50.00x | 20x | yes |", "| elections | 5 | 0 |  | 0 | yes |")
	wantLines(t, 15, kafka, map[int]*rowResult{15: plainly(quiet, round{elections: 1}, quiet)},
		"| 50.00x | 20x | **no**: an election |", "| elections | 5 | 1 |  | 0 | **no** |")
}

func TestFailoverIsJudgedAgainstKafkasDefaults(t *testing.T) {
	kafka := measured(map[string][]round{plain: {{stopTime: 10}, {killTime: 11}}, shortSession: {{stopTime: 3}, {killTime: 5}}})
	ours := measured(map[string][]round{plain: {{stopTime: 1}, {killTime: 1}}, paused: {{elections: 333}}})
	wantLines(t, 14, map[int]*rowResult{14: kafka}, map[int]*rowResult{14: ours},
		"| kill -9, s | 11.0 | 1.00 | 11.00x | 20x | **no** |",
		"| SIGSTOP, s | 10.0 | 1.00 | 10.00x | 10x | yes |",
		"| SIGSTOP, s, Kafka with a 2 s session | 3.00 | 1.00 | 3.00x |  |  |",
		"400 ms | - | 333 |  | 0 | **no** |")
}

func TestSavedFiguresComeBackAndOtherVersionsAreRefused(t *testing.T) {
	dir := t.TempDir()
	saved := &results{Version: resultsVersion, Broker: kafkaName, Rows: map[int]*rowResult{3: plainly(round{byteRate: 60}, round{byteRate: 80})}}
	if err := saved.save(dir); err != nil {
		t.Fatal(err)
	}
	loaded, err := loadResults(dir, kafkaName)
	if err != nil || loaded.Rows[3].figure(plain, byteRate).median != 70 {
		t.Fatalf("loaded %+v: %v", loaded, err)
	}
	if err := os.WriteFile(resultsPath(dir, kafkaName), []byte(`{"Version":99}`), 0o644); err != nil {
		t.Fatal(err)
	}
	if _, err := loadResults(dir, kafkaName); err == nil || !strings.Contains(err.Error(), "remove it") {
		t.Fatalf("another version gave: %v", err)
	}
}
