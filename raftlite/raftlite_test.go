package raftlite

import (
	"bytes"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kbin"

	"millrace/shard/id"
)

// started returns a group that node 0 leads, with one record committed, asleep.
func started(t *testing.T, size int) *cluster {
	c := newCluster(t, 1, size)
	c.drain()
	c.mustServe(0)
	c.replicas[0].propose()
	c.run(5)
	c.mustConverge()
	return c
}

func TestIdleGroupSendsNothing(t *testing.T) {
	c := started(t, 3)
	before := c.sent
	if c.run(100); c.sent != before {
		t.Fatalf("%d messages were sent", c.sent-before)
	}
}

func TestLossOfTheLeaderElectsTheNextWithNoTick(t *testing.T) {
	c := started(t, 3)
	c.link(0, 1, false)
	c.drain()
	c.mustServe(0)
	c.link(0, 2, false)
	c.drain()
	c.mustServe(1)
}

func TestResignationBeforeTheLossDelaysNoElection(t *testing.T) {
	c := started(t, 3)
	for _, r := range c.replicas[1:] {
		r.Step(c.founders[0], &Message{Kind: Resign})
	}
	c.connect(0, false)
	c.drain()
	c.mustServe(1)
}

func TestVoterThatIsBehindGivesWayAtOnce(t *testing.T) {
	c := started(t, 3)
	c.link(0, 1, false)
	c.replicas[0].propose()
	c.drain()
	c.link(0, 2, false)
	c.drain()
	c.mustServe(2)
}

func TestCutOffVoterDoesNotDisturbTheLeader(t *testing.T) {
	c := started(t, 3)
	c.link(0, 2, false)
	c.run(200)
	c.link(0, 2, true)
	c.run(5)
	if c.mustConverge(); c.replicas[0].Term() != 0 {
		t.Fatalf("the term is %d", c.replicas[0].Term())
	}
}

func TestNothingCommitsBeforeAMajorityHasFlushed(t *testing.T) {
	c := started(t, 3)
	c.replicas[0].slow, c.replicas[1].slow = true, true
	c.replicas[0].propose()
	if c.run(30); len(c.committed) != 1 {
		t.Fatal("a record with one durable copy is committed")
	}
	c.replicas[1].slow = false
	if c.drain(); len(c.committed) != 2 {
		t.Fatal("two followers did not commit a record while the leader's disk was stalled")
	}
}

func TestElectionOutlastsASlowDisk(t *testing.T) {
	c := started(t, 3)
	c.replicas[2].slow = true
	c.connect(0, false)
	c.run(40)
	c.replicas[2].slow = false
	c.drain()
	if c.mustServe(1); c.replicas[1].Term() != 1 {
		t.Fatalf("it took until term %d", c.replicas[1].Term())
	}
}

func TestDeposedLeadersTailIsTruncated(t *testing.T) {
	c := started(t, 3)
	lost := c.replicas[0].propose()
	c.mail = nil
	c.connect(0, false)
	c.run(5)
	c.replicas[1].propose()
	c.connect(0, true)
	c.run(5)
	if c.mustConverge(); slices.Contains(c.committed, lost) {
		t.Fatal("a record that only the old leader had is committed")
	}
}

func TestWipedVoterCountsForNothingUntilRefilled(t *testing.T) {
	c := started(t, 3)
	c.connect(2, false)
	kept := c.replicas[0].propose()
	c.run(5)
	c.connect(0, false)
	c.replicas[1].wipe()
	c.link(1, 2, true)
	c.run(100)
	c.mustServe()
	c.connect(0, true)
	c.run(20)
	if c.mustConverge(); !slices.Contains(c.committed, kept) {
		t.Fatal("the record is lost")
	}
}

func TestHollowVoterStillProtectsWhatItAcknowledged(t *testing.T) {
	c := started(t, 3)
	c.connect(2, false)
	c.replicas[0].propose()
	c.run(5)
	c.replicas[1].Step(c.founders[0], &Message{Kind: RefillBegin, Round: 9})
	c.connect(0, false)
	c.link(1, 2, true)
	c.run(100)
	c.mustServe()
	c.connect(0, true)
	c.run(20)
	c.mustConverge()
}

func TestDamagedFollowerIsRefilledOnlyWhenItCanBeSpared(t *testing.T) {
	c := started(t, 3)
	c.connect(2, false)
	c.replicas[1].Damage()
	if c.run(5); c.replicas[0].Ailing() {
		t.Fatal("the only follower would be emptied")
	}
	c.connect(2, true)
	c.run(5)
	c.replicas[0].Heal()
	c.run(5)
	if c.mustConverge(); c.replicas[1].Damaged() {
		t.Fatal("it was not refilled")
	}
}

func TestDamagedLeaderThatCannotCommitStepsDown(t *testing.T) {
	c := started(t, 3)
	c.replicas[0].unreadable = true
	c.replicas[0].propose()
	c.replicas[0].Damage()
	c.run(silentTicks + 10)
	c.mustServe(1)
}

func TestHandOverCommitsEverythingFirst(t *testing.T) {
	c := started(t, 3)
	old := c.replicas[0]
	old.propose()
	if !old.HandOver(func(node id.Node) bool { return node == 2 }) || old.Serving() {
		t.Fatal("the leader goes on serving")
	}
	for old.role == leading {
		old.settle()
		if len(c.mail) == 0 {
			i := slices.IndexFunc(c.replicas, func(r *replica) bool { return len(r.unflushed) > 0 })
			c.replicas[i].flush()
			continue
		}
		l := c.mail[0]
		c.mail = c.mail[1:]
		c.deliver(l)
	}
	if old.Commit() != old.outline.last.Index {
		t.Fatal("it stepped down with a write undecided")
	}
	c.drain()
	c.mustServe(2)
}

func TestSurvivorOfTwoGoesOnByAGrant(t *testing.T) {
	c := started(t, 2)
	if _, _, ok := c.replicas[1].Claim(); ok {
		t.Fatal("a follower claims a group that has a leader")
	}
	c.connect(0, false)
	c.run(50)
	c.mustServe()
	epoch, replaced, ok := c.replicas[1].Claim()
	if !ok || replaced {
		t.Fatalf("the claim is %v, and replaced %v", ok, replaced)
	}
	c.replicas[1].Granted(epoch, false)
	c.drain()
	c.replicas[1].propose()
	c.connect(0, true)
	c.run(10)
	c.replicas[1].Granted(epoch, false)
	if c.mustConverge(); len(c.committed) != 2 {
		t.Fatalf("%v is committed", c.committed)
	}
}

func TestVoterWhosePromotionIsUndecidedClaimsNothing(t *testing.T) {
	c := started(t, 2)
	c.connect(1, false)
	c.replicas[0].Granted(0, false)
	c.run(5)
	c.replicas[0].slow = true
	c.connect(1, true)
	c.run(10)
	c.connect(1, false)
	if _, _, ok := c.replicas[1].Claim(); ok || len(c.replicas[1].outline.Members().Voters) != 2 {
		t.Fatalf("the claim is %v with members %+v", ok, c.replicas[1].outline.Members())
	}
}

func TestRecoveryTakesTheBestSurvivorAndOverridesTheRest(t *testing.T) {
	c := started(t, 5)
	c.replicas[3].Recover()
	c.drain()
	c.mustServe(0)
	c.connect(3, false)
	kept := c.replicas[0].propose()
	c.run(5)
	c.connect(4, false)
	c.replicas[0].propose()
	c.run(5)
	for node := range id.Node(3) {
		c.connect(node, false)
	}
	c.link(3, 4, true)
	c.replicas[3].Recover()
	c.committed, c.era = c.committed[:2], 5
	c.drain()
	c.mustServe(4)
	c.replicas[4].propose()
	for node := range id.Node(3) {
		c.connect(node, true)
	}
	c.run(30)
	if c.mustConverge(); !slices.Equal(c.committed, []uint32{1, kept, c.written}) {
		t.Fatalf("%v is committed", c.committed)
	}
}

// overruled returns a group whose node 2 was recovered alone, and has committed a record since.
func overruled(t *testing.T) *cluster {
	c := started(t, 3)
	c.connect(2, false)
	c.replicas[0].propose()
	c.run(5)
	c.link(0, 1, false)
	c.committed, c.era = c.committed[:1], 3
	c.replicas[2].Recover()
	c.drain()
	c.replicas[2].propose()
	c.run(5)
	c.mustServe(2)
	return c
}

func TestOverruledMajorityCannotLeadInTheNewEra(t *testing.T) {
	c := overruled(t)
	c.replicas[1].Step(c.founders[2], &Message{Kind: RefillBegin, Term: c.replicas[2].Term(), Round: 9})
	c.replicas[1].PeerChanged(2)
	c.link(0, 1, true)
	c.run(100)
	c.mustServe(2)
	c.connect(2, true)
	c.run(30)
	c.mustConverge()
}

func TestRecoveriesThatKnowNothingOfEachOtherDoNotMix(t *testing.T) {
	c := overruled(t)
	c.replicas[1].Recover()
	c.drain()
	c.replicas[1].propose()
	c.run(5)
	c.connect(2, true)
	c.connect(1, true)
	c.run(30)
	c.mustConverge()
}

func TestReplicaEmptiedByARecoveryNeverVotesInTheOldEra(t *testing.T) {
	c := started(t, 3)
	c.connect(2, false)
	c.replicas[0].propose()
	c.run(5)
	b := c.replicas[1]
	b.Step(c.founders[0], &Message{Kind: RefillBegin, Round: 9})
	c.connect(0, false)
	c.drain()
	for b.Recover(); b.rewriting; {
		b.flush()
	}
	b.restart()
	c.link(1, 2, true)
	c.run(100)
	c.mustServe()
}

func TestLeaderHandsNothingToAReplicaThatCouldNotLead(t *testing.T) {
	c := started(t, 2)
	r := c.replicas[1]
	r.Group = New(r.Config, r, &r.outline, r.hard)
	c.link(0, 1, true)
	c.run(5)
	anyone := func(id.Node) bool { return true }
	if c.replicas[0].HandOver(anyone) {
		t.Fatal("it hands over to a replica that has no placement")
	}
	r.Place(c.place)
	if c.drain(); !c.replicas[0].HandOver(anyone) {
		t.Fatal("it does not hand over once that has one")
	}
}

func TestLearnerThatWasRecoveredGivesItsVoteBack(t *testing.T) {
	c := overruled(t)
	c.place = Placement{Voters: []id.Node{0, 1}, Learners: []id.Node{2}}
	for _, r := range c.replicas {
		r.Place(c.place)
		c.connect(r.Self.Node, true)
	}
	c.run(50)
	if c.mustServe(0); c.replicas[0].outline.Members().isVoter(c.founders[2]) {
		t.Fatalf("the members are %+v", c.replicas[0].outline.Members())
	}
}

// Safety must hold whatever the network does, even if it breaks the promise that liveness rests on.
func TestAnyLossDelayAndCrashKeepsWhatIsCommitted(t *testing.T) {
	commits := 0
	for seed := range uint64(1500) {
		c := newCluster(t, seed, []int{2, 3, 3, 4, 5}[seed%5])
		grants, wiped := map[int32]id.Member{}, false
		for range 2500 {
			r, other := c.replicas[c.rand.IntN(len(c.replicas))], c.replicas[c.rand.IntN(len(c.replicas))]
			switch n := c.rand.IntN(1000); {
			case n < 450 && len(c.mail) > 0:
				i := c.rand.IntN(len(c.mail)) * (c.rand.IntN(8) / 7)
				l := c.mail[i]
				if c.mail = slices.Delete(c.mail, i, i+1); n > 5 {
					c.deliver(l)
				}
			case n < 700 && len(r.unflushed) > 0:
				r.flush()
			case n < 700:
			case n < 860:
				r.Tick()
			case n < 940 && r.Serving():
				r.propose()
			case n < 940:
			case n < 970 && r != other:
				c.link(r.Self.Node, other.Self.Node, n < 960)
			case n < 978:
				r.restart()
			case n < 982:
				r.HandOver(func(node id.Node) bool { return node == other.Self.Node })
			case n < 986 && r.Whole():
				r.outline.FoldBelow(r.outline.At(r.outline.commit).Offset)
			case n == 987:
				r.Damage()
			case n == 986 && !wiped && len(c.replicas) > 2:
				wiped = true
				r.wipe()
			case len(c.replicas) == 2:
				c.arbitrate(r, grants)
			}
			r.settle()
		}
		for node := range id.Node(len(c.replicas)) {
			c.connect(node, true)
		}
		for _, r := range c.replicas {
			c.arbitrate(r, grants)
		}
		c.run(150)
		// A wipe beside a refill can take the majority, and then there must be no leader rather than a loss.
		if len(c.serving()) > 0 || !wiped {
			c.mustConverge()
		}
		commits += len(c.committed)
	}
	if commits < 10_000 {
		t.Fatalf("only %d records were committed", commits)
	}
}

func (c *cluster) arbitrate(r *replica, grants map[int32]id.Member) {
	for epoch := range int32(100) {
		if grants[epoch] == r.Self {
			r.Granted(epoch, false)
		}
	}
	if epoch, _, ok := r.Claim(); ok && len(c.replicas) == 2 && grants[epoch] == (id.Member{}) {
		grants[epoch] = r.Self
	}
}

func FuzzReadOutline(f *testing.F) {
	c := newCluster(f, 1, 3)
	c.drain()
	c.replicas[0].propose()
	c.replicas[2].wipe()
	c.connect(2, false)
	c.run(3)
	f.Add(c.replicas[0].outline.AppendTo(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		o, err := ReadOutline(&kbin.Reader{Src: data})
		if err != nil {
			return
		}
		written := o.AppendTo(nil)
		if again, err := ReadOutline(&kbin.Reader{Src: written}); err != nil || !bytes.Equal(again.AppendTo(nil), written) {
			t.Fatalf("%x does not read back: %v", written, err)
		}
	})
}
