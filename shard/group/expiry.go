package group

// retryAtNextSweep takes the outcome of a clean-up. What a failed one leaves behind is found again.
func retryAtNextSweep(int16) {}

// dropOrphans removes the offsets of topics that are known to be deleted.
func (c *Coordinator) dropOrphans() {
	for _, g := range c.sortedGroups() {
		g.erase(g.slots(c.orphaned), retryAtNextSweep)
	}
}

// orphaned goes by the last commit written, unless that one failed and left an earlier one showing.
func (c *Coordinator) orphaned(s *slot) bool {
	if s.durable && s.writes == 0 {
		return c.topics.Gone(s.commit.topicID)
	}
	return c.topics.Gone(s.newestID)
}

// expire is the periodic sweep. It removes offsets past their retention, and groups with nothing left.
func (c *Coordinator) expire() {
	for _, g := range c.sortedGroups() {
		kept := 0
		doomed := g.slots(func(s *slot) bool {
			if s.writes == 0 && (!s.durable || c.orphaned(s) || g.expired(s)) {
				return true
			}
			kept++
			return false
		})
		if kept == 0 && g.state == empty && len(g.invited) == 0 && !g.busy() {
			g.delete(retryAtNextSweep)
		} else {
			g.erase(doomed, retryAtNextSweep)
		}
	}
	c.after(&c.sweep, c.cfg.OffsetsRetentionCheckInterval)
}

// expired counts retention from when the group became empty. Where the group never had members, or is stable and no
// longer consumes the topic, it counts from the commit.
func (g *group) expired(s *slot) bool {
	since := s.commit.committedAt
	switch {
	case g.mayConsume(s.topic.name):
		return false
	case g.protocolType == "":
	case g.state == empty:
		if g.stateSince != noTime {
			since = g.stateSince
		}
	case g.state != stable || g.subscribed == nil:
		return false
	}
	now := g.c.now.UnixMilli()
	if s.commit.expiresAt != noTime {
		return now >= s.commit.expiresAt
	}
	return now-since >= g.c.cfg.OffsetsRetention.Milliseconds()
}
