package mem

import (
	"math/rand/v2"
	"testing"
)

func TestBlocksNeverOverlapAndAllMemoryComesBack(t *testing.T) {
	a, r := NewArena(), rand.New(rand.NewPCG(1, 1))
	defer a.Close()
	var budget Budget
	var live []*Block
	owner := map[*byte]bool{}
	mark := func(b *Block, taken bool) {
		for at := 0; at < len(b.Bytes); at += Page {
			if owner[&b.Bytes[at]] == taken {
				t.Fatalf("a page of a block of %d bytes has two owners", len(b.Bytes))
			}
			owner[&b.Bytes[at]] = taken
		}
	}
	for round := 0; round < 5000 || len(live) > 0; round++ {
		if round < 5000 && (len(live) == 0 || r.IntN(5) < 3) {
			live = append(live, a.Alloc(1+r.IntN(Page<<r.IntN(10)), &budget))
			mark(live[len(live)-1], true)
			continue
		}
		i := r.IntN(len(live))
		mark(live[i], false)
		live[i].Release()
		live[i], live = live[len(live)-1], live[:len(live)-1]
	}
	regions := len(a.regions)
	if budget.Used != 0 {
		t.Fatalf("%d bytes are still charged", budget.Used)
	}
	for range regions {
		a.Alloc(regionPages*Page, &budget)
	}
	if len(a.regions) != regions {
		t.Fatal("freed blocks did not merge back into whole regions")
	}
}

func TestLoanOutlivesTheOwnerAndCountsABlockOnce(t *testing.T) {
	a := NewArena()
	defer a.Close()
	var owned, lent Budget
	b := a.Alloc(5000, &owned)
	first, second := Loan{Budget: &lent}, Loan{Budget: &lent}
	first.Add(b)
	second.Add(b)
	b.Release()
	first.Return()
	if owned.Used != 2*Page || lent.Used != 2*Page {
		t.Fatalf("owned %d, lent %d; want two pages each", owned.Used, lent.Used)
	}
	second.Return()
	if owned.Used != 0 || lent.Used != 0 {
		t.Fatalf("owned %d, lent %d after the last return", owned.Used, lent.Used)
	}
}
