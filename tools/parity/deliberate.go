package main

import "regexp"

// deliberate is a way in which Millrace is meant to differ from Kafka.
type deliberate struct {
	name     string // as docs/compatibility.md has it
	where    string // a regular expression for the "scenario: step: API.path" of a report line
	millrace string // one for Millrace's value; empty allows any
}

var deliberateDifferences = []deliberate{
	{name: "APIs not served", where: `: ApiVersions\.ApiKeys\[[^]]*\]$`, millrace: `^absent$`},
	{name: "No feature flags", where: `: ApiVersions\.(Supported|Finalized)Features`, millrace: `^(absent|-1)$`},
}

func (e deliberate) covers(d difference) bool {
	return regexp.MustCompile(e.where).MatchString(d.where()) && regexp.MustCompile(e.millrace).MatchString(d.millrace)
}
