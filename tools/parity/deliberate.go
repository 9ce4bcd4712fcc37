package main

import "regexp"

// deliberate is a way in which Millrace is meant to differ from Kafka.
type deliberate struct {
	name     string // as docs/compatibility.md has it
	where    string // a regular expression for the "scenario: step: API.path" of a report line
	millrace string // one for Millrace's value; empty allows any
}

const minISR = `\.Configs\[min\.insync\.replicas\]`

// deliberateDifferences may have several entries of one name.
var deliberateDifferences = []deliberate{
	{name: "APIs not served", where: `: ApiVersions\.ApiKeys\[[^]]*\]$`, millrace: `^absent$`},
	{name: "No feature flags", where: `: ApiVersions\.(Supported|Finalized)Features`, millrace: `^(absent|-1)$`},
	{name: "No feature flags", where: minISR + `(\.ConfigSynonyms\[[^]]*\])?\.Source$`, millrace: `^5$`},
	{name: "No feature flags", where: minISR + `\.ConfigSynonyms\[[^]]*\]'$`, millrace: `^absent$`},
	{name: "No feature flags", where: `^configs/describe-broker: cluster defaults: .*` + minISR + `$`, millrace: `^absent$`},
	{name: "No transactions", where: `^produce/producer-ids: a transactional id: InitProducerID\.ErrorCode$`, millrace: `^INVALID_REQUEST$`},
	{name: "Auto-creation answers at once", where: `^cluster/auto-create: first sight: Metadata\.Topics\[~new\]\.(ErrorCode|TopicID|Partitions\[\d\])$`,
		millrace: `^(0|present|id of .*)$`},
	{name: "A first sequence must be 0", where: `^produce/idempotence: not from zero on an empty partition: .*\.(ErrorCode|BaseOffset)$`,
		millrace: `^(OUT_OF_ORDER_SEQUENCE_NUMBER|-1)$`},
	{name: "Offset deltas must count up", where: `^produce/bad-batches: offset deltas out of order(, compressed)?: .*\.(Error\w+(\[\d\])?|BaseOffset)$`,
		millrace: `^(INVALID_RECORD|-1|present|some text)$`},
	{name: "Offset deltas must count up", where: `^produce/bad-batches: offset deltas out of order, read back: .*\.(HighWatermark|LastStableOffset|RecordBatches\[offset 0\])$`,
		millrace: `^(0|absent)$`},
	{name: "Whole batches only", where: `^fetch/limits: .*: Fetch\(whole batches only\)$`, millrace: `^true$`},
	{name: "No wait for bytes that cannot be sent", where: `^fetch/long-poll: the limit is below the minimum: Fetch\(waited to the end\)$`, millrace: `^false$`},
	{name: "A fetch session belongs to its connection", where: `^fetch/sessions: on another connection: Fetch\.(ErrorCode|SessionID)$`,
		millrace: `^(FETCH_SESSION_ID_NOT_FOUND|0)$`},
	{name: "Repeats are answered once", where: `^lookup/repeats: .*\]'$`, millrace: `^absent$`},
	{name: "Every partition has a quorum", where: `^replicas/quorum: a topic: DescribeQuorum\.(Topics\[~t\]\.Partitions\[0\]\.|Nodes\[0\]$)`},
	{name: "Every partition has a quorum", where: `^replicas/quorum: the controller's log: .*\.UnknownTags\[10000\]$`},
	{name: "The controller's log can be recovered", where: `^replicas/elect: the controller's log: .*\.ErrorCode$`, millrace: `^ELECTION_NOT_NEEDED$`},
	{name: "Our own config keys", where: `\.Configs\[((log\.)?compression\.verify|admin\.listener|log\.scrub\.interval\.ms|memory\.bytes|peer\.port|shards|tiered\.[a-z0-9.]+)\]$`, millrace: `^present$`},
	{name: "Our own defaults", where: `^configs/describe-broker: all keys: .*\.Configs\[(log\.dir|socket\.(send|receive)\.buffer\.bytes)\]\.Value$`, millrace: `^"(\./data|-1)"$`},
	{name: "Our own defaults", where: `^configs/describe-broker: some keys: .*\.ConfigSynonyms(\[node\.id\]'|\[listeners\]'\.Value)$`},
	{name: "Most broker keys are read-only", where: `^configs/describe-broker: (some|all) keys: .*\.ReadOnly$`, millrace: `^true$`},
	{name: "No config documentation", where: `^configs/describe: documentation: .*\.Documentation$`, millrace: `^null$`},
	{name: "An unknown config operation", where: `^configs/edit-wrong: unknown operation: .*\.Error(Code|Message)$`, millrace: `^(INVALID_REQUEST|some text)$`},
}

func (e deliberate) covers(d difference) bool {
	return regexp.MustCompile(e.where).MatchString(d.where()) && regexp.MustCompile(e.millrace).MatchString(d.millrace)
}
