package bench

import "testing"

func TestS3ReplayIsHeldToItsBoundsAndToPlainGets(t *testing.T) {
	ours := plainly(round{byteRate: 450, plainRate: 900, getsPerGB: 257, seekTrips: 3, loadBusy: 60})
	wantLines(t, 18, nil, map[int]*rowResult{18: ours},
		"| MB/s | - | 450 |  | at least 400 | yes |",
		"plain GETs | 900 | 450 | 0.50x | 0.8x | **no** |",
		"| GETs per GB | - | 257 |  | at most 256 | **no** |",
		"round trips | - | 3.00 |  | at most 3 | yes |",
		"| cached seek, p99, ms | - | - |  | at most 10 |  |")
}

func TestWritesBesideTheTierAreJudgedAgainstThoseWithout(t *testing.T) {
	for _, c := range []struct {
		p99, lag         float64
		latency, keepsUp string
	}{{15, 0, "yes", "yes"}, {15.1, 2.1, "**no**", "**no**"}} {
		ours := measured(map[string][]round{untiered: {{p99: 10}}, plain: {{p99: c.p99, uploadLag: c.lag}}})
		wantLines(t, 19, nil, map[int]*rowResult{19: ours}, "| 0.667x | "+c.latency+" |", "| at most 2 | "+c.keepsUp+" |")
	}
}
