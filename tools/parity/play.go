package main

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// parallelRounds is how many rounds talk to each broker at once.
	parallelRounds = 8
	// namePrefix starts the name of every topic and group that a scenario makes.
	namePrefix = "parity-"
)

// scenario is one conversation with a broker.
type scenario struct {
	name string // family/subject
	// apis are those under test. Round n sends each at version n, or the nearest that is advertised; any other
	// request goes at its newest version. With no apis there is one round.
	apis  []kmsg.Key
	since int16 // the first round, for what older versions cannot express
	alone bool  // it changes or reads the whole broker's settings, so nothing may run beside it
	run   func(*session)
}

func allScenarios() []scenario {
	return slices.Concat(clusterScenarios, replicaScenarios, produceScenarios, fetchScenarios, lookupScenarios, groupScenarios,
		commitScenarios, topicScenarios, configScenarios, frameScenarios)
}

func of(apis ...kmsg.Key) []kmsg.Key { return apis }

type versionRange struct{ oldest, newest int16 }

// plan is what the sessions of both brokers share.
type plan struct {
	advertised map[kmsg.Key]versionRange // by Millrace
	began      time.Time
}

// sendable is the advertised versions of an API that kmsg can encode.
func (p *plan) sendable(api kmsg.Key) versionRange {
	r := p.advertised[api]
	return versionRange{r.oldest, min(r.newest, api.Request().MaxVersion())}
}

// round is one scenario at one version, and what each broker said in it.
type round struct {
	scenario
	version         int16
	kafka, millrace transcript
}

type result struct {
	plan
	rounds []*round
}

func (p *plan) rounds(sc scenario) []*round {
	span := versionRange{math.MaxInt16, sc.since}
	for _, api := range sc.apis {
		r := p.sendable(api)
		span = versionRange{min(span.oldest, r.oldest), max(span.newest, r.newest)}
	}
	var rounds []*round
	for v := max(min(span.oldest, span.newest), sc.since); v <= span.newest; v++ {
		rounds = append(rounds, &round{scenario: sc, version: v})
	}
	return rounds
}

// prefix is unique to a round and a run, so that brokers can be used again.
func (p *plan) prefix(name string, version int16) string {
	return fmt.Sprintf("%s%s-%s-v%d-", namePrefix, strconv.FormatInt(p.began.UnixMilli(), 36), strings.ReplaceAll(name, "/", "-"), version)
}

func play(scenarios []scenario, kafkaAddr, millraceAddr string) (*result, error) {
	r := &result{plan: plan{began: time.Now()}}
	kafka, millrace := &broker{addr: kafkaAddr}, &broker{addr: millraceAddr}
	var err error
	if r.advertised, err = millrace.versions(); err != nil {
		return nil, fmt.Errorf("ask %s for its versions: %w", millraceAddr, err)
	}
	for _, b := range []*broker{kafka, millrace} {
		if t := r.converse(b, scenario{name: "survey", run: survey}, 0); t.aborted != "" {
			return nil, fmt.Errorf("the broker at %s is not usable: %s", b.addr, t.aborted)
		}
	}
	for _, sc := range scenarios {
		r.rounds = append(r.rounds, r.plan.rounds(sc)...)
	}
	var sides sync.WaitGroup
	sides.Go(func() { r.playSide(kafka, func(rd *round) *transcript { return &rd.kafka }) })
	sides.Go(func() { r.playSide(millrace, func(rd *round) *transcript { return &rd.millrace }) })
	sides.Wait()
	return r, nil
}

func (r *result) playSide(b *broker, side func(*round) *transcript) {
	var running sync.WaitGroup
	slots := make(chan struct{}, parallelRounds)
	for _, rd := range r.rounds {
		if rd.alone {
			continue
		}
		slots <- struct{}{}
		running.Go(func() {
			*side(rd) = r.converse(b, rd.scenario, rd.version)
			<-slots
		})
	}
	running.Wait()
	for _, rd := range r.rounds {
		if rd.alone {
			*side(rd) = r.converse(b, rd.scenario, rd.version)
		}
	}
}

// converse runs a scenario on a goroutine of its own, which session.abort can end.
func (p *plan) converse(b *broker, sc scenario, version int16) transcript {
	s := &session{plan: p, broker: b, apis: sc.apis, version: version}
	s.normalizer = newNormalizer(b, p.prefix(sc.name, version), p.began)
	var done sync.WaitGroup
	done.Go(func() {
		defer s.hangUp()
		s.main = s.connect("parity")
		sc.run(s)
	})
	done.Wait()
	return s.transcript
}
