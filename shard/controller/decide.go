package controller

import (
	"encoding/json"

	"millrace/shard/id"
	"millrace/shard/meta"
	"millrace/wal/batch"
)

// A request is wireVersion, its kind, and a body. A response is wireVersion and a body, which is empty if the request
// has no answer or was not understood. Bodies are JSON, but for those of Kafka's own messages.
const wireVersion = 1

type requestKind byte

const (
	registerKind requestKind = iota + 1
	forgetKind
	grantKind
	kafkaKind
	autoCreateKind
	producerIDsKind
)

type forgetting struct {
	Node   id.Node
	Topics []id.UUID
}

type granting struct {
	Holder id.Member
	// Claims has each partition's number and From, by topic, which keeps the request short.
	Claims map[id.UUID][][2]int32
}

type producerIDs struct {
	First id.Producer
	Count int64
}

func header(kind requestKind) []byte { return []byte{wireVersion, byte(kind)} }

// RegisterRequest asks that a node be stored as it is now.
func RegisterRequest(n meta.Node) []byte { return appendJSON(header(registerKind), n) }

// ForgetRequest says that a node has dropped its replicas of these deleted topics.
func ForgetRequest(node id.Node, topics []id.UUID) []byte {
	return appendJSON(header(forgetKind), forgetting{node, topics})
}

// GrantRequest makes claims for a member, which has checked min.insync.replicas. Snapshots show which were granted.
func GrantRequest(holder id.Member, claims []Claim) []byte {
	g := granting{holder, map[id.UUID][][2]int32{}}
	for _, claim := range claims {
		g.Claims[claim.Partition.Topic] = append(g.Claims[claim.Partition.Topic], [2]int32{claim.Partition.Number, claim.From})
	}
	return appendJSON(header(grantKind), g)
}

func (g granting) claims() (claims []Claim) {
	for _, topicID := range sortedIDs(g.Claims) {
		for _, claim := range g.Claims[topicID] {
			claims = append(claims, Claim{id.Partition{Topic: topicID, Number: claim[0]}, claim[1]})
		}
	}
	return claims
}

// AutoCreateRequest asks for topics with the default settings. The caller judges auto.create.topics.enable.
func AutoCreateRequest(names []string) []byte { return appendJSON(header(autoCreateKind), names) }

// AutoCreateResponse returns a code for each name, 0 if the topic exists by now. It is nil if there was no answer.
func AutoCreateResponse(response []byte) (codes []int16) {
	codes, _ = parse[[]int16](responseBody(response))
	return codes
}

// ProducerIDsRequest asks for a block of producer ids that were never handed out.
func ProducerIDsRequest() []byte { return header(producerIDsKind) }

// ProducerIDsResponse returns the block. Its count is 0 if there was no answer.
func ProducerIDsResponse(response []byte) (first id.Producer, count int64) {
	block, _ := parse[producerIDs](responseBody(response))
	return block.First, block.Count
}

func responseBody(response []byte) []byte {
	if len(response) == 0 || response[0] != wireVersion {
		return nil
	}
	return response[1:]
}

// parse returns the zero value for a body that it cannot read.
func parse[T any](body []byte) (value T, ok bool) {
	var read T
	if json.Unmarshal(body, &read) != nil {
		return value, false
	}
	return read, true
}

// Decide answers a request, which may be any bytes, and may repeat an earlier one. The response is never nil.
func (c *Controller) Decide(request []byte) (response []byte, records []batch.Record) {
	response = []byte{wireVersion}
	if len(request) < 2 || request[0] != wireVersion {
		return response, nil
	}
	switch body := request[2:]; requestKind(request[1]) {
	case registerKind:
		if n, ok := parse[meta.Node](body); ok && n.Node >= 0 {
			records = c.register(n)
		}
	case forgetKind:
		if f, ok := parse[forgetting](body); ok {
			records = c.forget(f.Node, f.Topics)
		}
	case grantKind:
		if g, ok := parse[granting](body); ok && g.Holder.Disk != (id.UUID{}) {
			records = c.grant(g.Holder, g.claims())
		}
	case kafkaKind:
		return c.decideKafka(response, body)
	case autoCreateKind:
		if names, ok := parse[[]string](body); ok {
			codes, created := c.autoCreate(names)
			return appendJSON(response, codes), created
		}
	case producerIDsKind:
		first, reserved := c.reserveProducerIDs()
		return appendJSON(response, producerIDs{first, producerIDBlock}), reserved
	}
	return response, records
}
