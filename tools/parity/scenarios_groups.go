package main

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	longTimeout  = 60000 // a session or rebalance timeout that no scenario reaches
	shortTimeout = 1500
)

var membershipAPIs = of(kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup, kmsg.DescribeGroups)

var groupScenarios = []scenario{
	{name: "groups/rebalance", apis: membershipAPIs, run: rebalance},
	{name: "groups/join-wrong", apis: membershipAPIs, run: joinWrongly},
	{name: "groups/member-wrong", apis: membershipAPIs, run: speakWrongly},
	{name: "groups/static", apis: membershipAPIs, since: 5, run: staticMembers},
	{name: "groups/full", apis: membershipAPIs, run: fullGroup},
	{name: "groups/session-timeout", run: sessionTimeout},
	{name: "groups/rebalance-timeout", run: rebalanceTimeout},
	{name: "groups/sync-timeout", run: syncTimeout},
	{name: "groups/consumer-wrong", apis: of(kmsg.ConsumerGroupHeartbeat, kmsg.ConsumerGroupDescribe), run: beatWrongly},
	{name: "groups/list", apis: of(kmsg.ListGroups), run: listGroups},
	{name: "groups/delete", apis: of(kmsg.DeleteGroups), run: deleteGroups},
}

// member is a group member with a connection of its own. Its client id tells its member ids from the others'.
type member struct {
	s    *session
	conn *conn
	kmsg.JoinGroupRequest
	generation int32
	protocol   string
}

func (s *session) member(clientID string, protocols ...string) *member {
	m := &member{s: s, conn: s.connect(clientID), JoinGroupRequest: kmsg.JoinGroupRequest{
		Group: s.name("g"), SessionTimeoutMillis: longTimeout, RebalanceTimeoutMillis: longTimeout, ProtocolType: "consumer",
	}}
	for _, name := range protocols {
		m.Protocols = append(m.Protocols, kmsg.JoinGroupRequestProtocol{Name: name, Metadata: subscription(s.name("consumed"), clientID+name)})
	}
	return m
}

func subscription(topic, userData string) []byte {
	return (&kmsg.ConsumerMemberMetadata{Topics: []string{topic}, UserData: []byte(userData)}).AppendTo(nil)
}

// startJoin sends the JoinGroup that will wait, after fetching a member id where the version calls for it.
func (m *member) startJoin() call {
	if m.MemberID == "" && m.InstanceID == nil && m.s.versionOf(kmsg.JoinGroup) >= 4 {
		m.joined(m.conn.clientID+" asks for an id", m.s.send(m.conn, &m.JoinGroupRequest))
	}
	return m.s.send(m.conn, &m.JoinGroupRequest)
}

func (m *member) joined(label string, join call) {
	resp := as[*kmsg.JoinGroupResponse](join.record(label))
	if resp.ErrorCode == 0 || resp.ErrorCode == kerr.MemberIDRequired.Code {
		m.MemberID, m.generation = resp.MemberID, resp.Generation
	}
	if resp.ErrorCode == 0 && resp.Protocol != nil {
		m.protocol = *resp.Protocol
	}
}

func (m *member) join(label string) { m.joined(label, m.startJoin()) }

// sync is the member's SyncGroup, with an assignment for each of the members given.
func (m *member) sync(members ...*member) *kmsg.SyncGroupRequest {
	req := &kmsg.SyncGroupRequest{
		Group: m.Group, Generation: m.generation, MemberID: m.MemberID, InstanceID: m.InstanceID, ProtocolType: &m.ProtocolType, Protocol: &m.protocol,
	}
	for _, other := range members {
		req.GroupAssignment = append(req.GroupAssignment, kmsg.SyncGroupRequestGroupAssignment{
			MemberID: other.MemberID, MemberAssignment: []byte("for " + other.conn.clientID),
		})
	}
	return req
}

func (m *member) heartbeat() *kmsg.HeartbeatRequest {
	return &kmsg.HeartbeatRequest{Group: m.Group, Generation: m.generation, MemberID: m.MemberID, InstanceID: m.InstanceID}
}

func leave(members ...*member) *kmsg.LeaveGroupRequest {
	req := &kmsg.LeaveGroupRequest{Group: members[0].Group, MemberID: members[0].MemberID}
	for _, m := range members {
		req.Members = append(req.Members, kmsg.LeaveGroupRequestMember{MemberID: m.MemberID, InstanceID: m.InstanceID})
	}
	return req
}

// but is a copy of the member that has something wrong.
func (m *member) but(change func(*member)) *member {
	other := *m
	change(&other)
	return &other
}

// found makes m the only member of a stable group.
func (m *member) found() *member {
	m.join(m.conn.clientID + " founds the group")
	m.s.ask(m.conn.clientID+" assigns to itself", m.sync(m))
	return m
}

// admit takes newcomers through a join phase with the leader m, the only member so far.
func (m *member) admit(newcomers ...*member) {
	var joins []call
	for i, other := range newcomers {
		joins = append(joins, other.startJoin())
		m.s.awaitGroup("PreparingRebalance", i+2)
	}
	m.join("the leader rejoins")
	for i, other := range newcomers {
		other.joined(other.conn.clientID+" is admitted", joins[i])
	}
}

func describeGroups(groups ...string) *kmsg.DescribeGroupsRequest {
	return &kmsg.DescribeGroupsRequest{Groups: groups}
}

func (s *session) describe(label string) { s.ask(label, describeGroups(s.name("g"))) }

func (s *session) awaitGroup(state string, members int) {
	s.await("the group to be "+state, func() bool {
		g := first(as[*kmsg.DescribeGroupsResponse](s.try(describeGroups(s.name("g")))).Groups)
		return g.State == state && len(g.Members) == members
	})
}

func rebalance(s *session) {
	a, b := s.member("a", "range", "sticky").found(), s.member("b", "sticky")
	s.describe("stable with one")
	waiting := b.startJoin()
	s.awaitGroup("PreparingRebalance", 2)
	s.describe("preparing")
	s.ask("heartbeat while preparing", a.heartbeat())
	s.ask("sync while preparing", a.sync())
	a.join("a rejoins")
	b.joined("b is admitted", waiting)
	s.describe("completing")
	s.ask("heartbeat while completing", b.heartbeat())
	a.join("the leader lost its answer")
	waiting = s.send(b.conn, b.sync())
	s.ask("the leader leaves itself out", a.sync(b))
	waiting.record("b gets its part")
	s.ask("b syncs again", b.sync())
	b.join("a follower rejoins unchanged")
	s.ask("with authorized operations", &kmsg.DescribeGroupsRequest{Groups: []string{a.Group}, IncludeAuthorizedOperations: true})

	b.Protocols[0].Metadata = subscription(s.name("consumed"), "revoked")
	waiting = b.startJoin()
	s.awaitGroup("PreparingRebalance", 2)
	s.ask("the leader leaves", leave(a))
	b.joined("b leads after changing its metadata", waiting)
	s.ask("the last member leaves", leave(b))
	s.describe("empty")
	s.member("c", "roundrobin").found()
}

func joinWrongly(s *session) {
	a := s.member("a", "range")
	try := func(label string, change func(*member)) { s.ask(label, &a.but(change).JoinGroupRequest) }
	try("empty group id", func(m *member) { m.Group = "" })
	try("session too short", func(m *member) { m.SessionTimeoutMillis = 1 })
	try("session too long", func(m *member) { m.SessionTimeoutMillis = 1 << 30 })
	try("member id in an unknown group", func(m *member) { m.MemberID = "stranger" })
	s.ask("unknown groups", describeGroups(a.Group, s.name("other")))
	try("no protocols", func(m *member) { m.Protocols = nil })
	try("no protocol type", func(m *member) { m.ProtocolType = "" })
	a.found()
	try("unknown member id", func(m *member) { m.MemberID = "stranger" })
	try("another protocol type", func(m *member) { m.ProtocolType = "connect" })
	s.ask("no shared protocol", &s.member("b", "sticky").JoinGroupRequest)
	s.describe("unharmed")
}

func speakWrongly(s *session) {
	a := s.member("a", "range").found()
	speak := func(label string, change func(*member)) *member {
		m := a.but(change)
		s.ask("sync with "+label, m.sync())
		s.ask("heartbeat with "+label, m.heartbeat())
		return m
	}
	s.ask("leave with an empty group id", leave(speak("an empty group id", func(m *member) { m.Group = "" })))
	s.ask("leave an unknown group", leave(speak("an unknown group", func(m *member) { m.Group = s.name("unknown") })))
	s.ask("leave with an empty member id", leave(speak("an empty member id", func(m *member) { m.MemberID = "" })))
	stranger := speak("an unknown member", func(m *member) { m.MemberID = "stranger" })
	speak("another generation", func(m *member) { m.generation++ })
	speak("another protocol", func(m *member) { m.protocol = "sticky" })
	speak("another protocol type", func(m *member) { m.ProtocolType = "connect" })
	speak("an unknown instance", func(m *member) { m.InstanceID = new("nobody") })
	unnamed := a.sync()
	unnamed.Protocol = nil
	s.ask("sync without a protocol", unnamed)
	s.ask("nobody leaves", &kmsg.LeaveGroupRequest{Group: a.Group})
	s.ask("a member and a stranger leave", leave(a, stranger))
	speak("a former member", func(*member) {})
}

func staticMembers(s *session) {
	static := func(instance string, protocols ...string) *member {
		m := s.member(instance, protocols...)
		m.InstanceID = &instance
		return m
	}
	a, b := static("a", "range", "sticky").found(), static("b", "range", "sticky")
	a.admit(b)
	s.ask("assign", a.sync(a, b))
	newB := static("b", "range", "sticky")
	newB.join("the follower restarts")
	s.ask("it keeps its assignment", newB.sync())
	s.ask("the old one's heartbeat", b.heartbeat())
	s.ask("the old one's sync", b.sync())
	s.ask("the old one's leave", leave(b))
	b.join("the old one's join")
	newA := static("a", "range", "sticky")
	newA.join("the leader restarts")
	s.ask("the leader keeps its assignment", newA.sync())
	s.describe("still stable")

	changed := static("b", "sticky")
	waiting := changed.startJoin()
	s.awaitGroup("PreparingRebalance", 2)
	usurper := static("b", "sticky")
	usurping := usurper.startJoin()
	changed.joined("fenced while waiting", waiting)
	newA.join("the leader rejoins for another protocol")
	usurper.joined("the newest process is admitted", usurping)
	s.ask("remove by instance id", leave(static("b"), static("nobody")))
	s.describe("after the removal")
}

func fullGroup(s *session) {
	a, b, c := s.member("a", "range", "sticky").found(), s.member("b", "sticky", "range"), s.member("c", "sticky", "range")
	a.admit(b, c)
	s.ask("one too many", &s.member("d", "sticky").JoinGroupRequest)
}

func sessionTimeout(s *session) {
	a := s.member("a", "range")
	a.SessionTimeoutMillis = 2 * shortTimeout
	a.found()
	s.awaitGroup("Empty", 0)
	s.ask("heartbeat after the session", a.heartbeat())
}

func rebalanceTimeout(s *session) {
	a, b := s.member("a", "range").found(), s.member("b", "range")
	a.RebalanceTimeoutMillis, b.RebalanceTimeoutMillis = 2*shortTimeout, shortTimeout
	a.join("a shortens its timeout")
	s.ask("a assigns", a.sync(a))
	b.join("b goes on without a")
	s.ask("a is out", a.heartbeat())
}

func syncTimeout(s *session) {
	a := s.member("a", "range")
	a.RebalanceTimeoutMillis = shortTimeout
	a.join("a joins and never syncs")
	s.awaitGroup("Empty", 0)
	s.ask("sync too late", a.sync(a))
}

func listGroups(s *session) {
	s.member("a", "range").found()
	s.try(simpleCommit(s.name("simple"), s.createTopic("t", 1), s.offset(0, 1)))
	s.ask("all", &kmsg.ListGroupsRequest{})
	s.ask("by state", &kmsg.ListGroupsRequest{StatesFilter: []string{" stable ", "Dead"}})
	s.ask("unknown state", &kmsg.ListGroupsRequest{StatesFilter: []string{"asleep"}})
	s.ask("by type", &kmsg.ListGroupsRequest{TypesFilter: []string{"CLASSIC"}})
	s.ask("other types", &kmsg.ListGroupsRequest{TypesFilter: []string{"consumer", "unheard-of"}})
}

func deleteGroups(s *session) {
	t, a := s.createTopic("t", 1), s.member("a", "range").found()
	s.try(a.commit(t, s.offset(0, 1)))
	request := func(groups ...string) *kmsg.DeleteGroupsRequest { return &kmsg.DeleteGroupsRequest{Groups: groups} }
	s.ask("in use, unknown and unnamed", request(a.Group, s.name("unknown"), ""))
	s.try(leave(a))
	s.ask("empty", request(a.Group))
	s.ask("again", request(a.Group))
	s.ask("nothing", request())
	s.describe("gone")
	s.ask("its offsets are gone", fetchOffsets(a.Group, t, 0))
	s.member("b", "range").found()
}
