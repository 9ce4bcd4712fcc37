package bucket

import (
	"testing"
	"time"
)

func TestRoundTripsLeaveOutParallelGetsAndThoseTooLateToBeWaitedFor(t *testing.T) {
	began := time.Now()
	var traffic Traffic
	for _, ms := range []time.Duration{0, 35, 36, 50, 90} {
		traffic.Arrivals = append(traffic.Arrivals, began.Add(ms*time.Millisecond))
	}
	for by, want := range map[time.Duration]int{10: 0, 31: 1, 100: 2, 125: 3} {
		if got := traffic.RoundTrips(began.Add(by * time.Millisecond)); got != want {
			t.Errorf("%d round trips by %d ms, want %d", got, by, want)
		}
	}
}
