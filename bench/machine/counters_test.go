package machine

import (
	"os"
	"testing"
)

func TestProcessTimeIsFinerThanATick(t *testing.T) {
	for range 100 {
		before := Take(os.Getpid())
		spent, err := Take(os.Getpid()).Since(before)
		if err != nil {
			t.Fatal(err)
		}
		if spent.Process > 0 && spent.Process < tick {
			return
		}
	}
	t.Fatal("taking a sample never showed as a fraction of a tick")
}
