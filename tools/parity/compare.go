package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
)

const absent = "absent"

// difference is one field in which the brokers disagree.
type difference struct {
	scenario, step  string
	api             kmsg.Key
	path            string
	kafka, millrace string
}

// where is what deliberate differences are matched against, and how a report line starts.
func (d difference) where() string {
	return fmt.Sprintf("%s: %s: %s%s", d.scenario, d.step, apiName(d.api), d.path)
}

// diff reports the topmost places where two nodes differ.
func diff(path string, kafka, millrace *node, report func(path, kafka, millrace string)) {
	if kafka == nil || millrace == nil {
		report(path, kafka.show(), millrace.show())
		return
	}
	// A null list beside a filled one is better told by the elements that it lacks.
	lacksElements := kafka.value == null && millrace.isList() || millrace.value == null && kafka.isList()
	if kafka.value != millrace.value && !lacksElements {
		report(path, kafka.show(), millrace.show())
		return
	}
	sameParts := len(kafka.parts) == len(millrace.parts)
	for _, name := range kafka.names {
		if name != "(order)" || sameParts && kafka.failed == millrace.failed {
			diff(path+name, kafka.parts[name], millrace.parts[name], report)
		}
		sameParts = sameParts && millrace.parts[name] != nil
	}
	for _, name := range millrace.names {
		if kafka.parts[name] == nil && name != "(order)" {
			diff(path+name, nil, millrace.parts[name], report)
		}
	}
}

func (n *node) isList() bool { return strings.HasPrefix(first(n.names), "[") }

func (n *node) show() string {
	switch {
	case n == nil:
		return absent
	case n.value != "":
		return n.value
	case len(n.parts) == 0:
		return "empty"
	case n.failed:
		return "present, with " + n.firstError()
	}
	return "present"
}

func (n *node) firstError() string {
	for _, name := range n.names {
		if n.parts[name].failed {
			return n.parts[name].firstError()
		}
	}
	return n.value
}

// compare reports each difference of a round, with the version of the request. Once the brokers have been asked
// different things the rest says nothing, so it stops there.
func (rd *round) compare(report func(d difference, version int16)) {
	kafka, millrace := rd.kafka.steps, rd.millrace.steps
	for i := range max(len(kafka), len(millrace)) {
		k, m := first(kafka[min(i, len(kafka)):]), first(millrace[min(i, len(millrace)):])
		if k.label != m.label {
			if rd.kafka.aborted == "" && rd.millrace.aborted == "" {
				report(difference{rd.name, "next step", k.api, "", k.label, m.label}, rd.version)
			}
			return
		}
		diff("", k.answer, m.answer, func(path, kafka, millrace string) {
			report(difference{rd.name, k.label, k.api, path, kafka, millrace}, k.version)
		})
	}
}

// differences returns each distinct difference, in the order of the scenarios, and the versions that show it.
func (r *result) differences() ([]difference, map[difference][]int16) {
	var found []difference
	versions := map[difference][]int16{}
	for _, rd := range r.rounds {
		rd.compare(func(d difference, version int16) {
			if versions[d] == nil {
				found = append(found, d)
			}
			versions[d] = append(versions[d], version)
		})
	}
	return found, versions
}

// judge returns a line for each problem. A whole run must also exercise every version and meet every expectation.
func (r *result) judge(expected []deliberate, whole bool) []string {
	var problems []string
	occurred := make([]bool, len(expected))
	found, versions := r.differences()
	for _, d := range found {
		if i := slices.IndexFunc(expected, func(e deliberate) bool { return e.covers(d) }); i >= 0 {
			occurred[i] = true
			continue
		}
		problems = append(problems, fmt.Sprintf("%s %s: kafka %s, millrace %s", d.where(), showVersions(versions[d]), d.kafka, d.millrace))
	}
	for _, rd := range r.rounds {
		for i, t := range []transcript{rd.kafka, rd.millrace} {
			if t.aborted != "" {
				problems = append(problems, fmt.Sprintf("%s v%d could not go on with %s: %s", rd.name, rd.version, []string{"kafka", "millrace"}[i], t.aborted))
			}
		}
	}
	if !whole {
		return problems
	}
	for i, e := range expected {
		if !occurred[i] {
			problems = append(problems, fmt.Sprintf("the deliberate difference %q no longer occurs: remove it here and from docs/compatibility.md", e.name))
		}
	}
	return append(problems, r.unexercised()...)
}

func (r *result) exercised() map[kmsg.Key]map[int16]bool {
	exercised := map[kmsg.Key]map[int16]bool{}
	for _, rd := range r.rounds {
		for _, st := range rd.millrace.steps {
			if !st.wellFormed {
				continue
			}
			if exercised[st.api] == nil {
				exercised[st.api] = map[int16]bool{}
			}
			exercised[st.api][st.version] = true
		}
	}
	return exercised
}

func (r *result) unexercised() []string {
	var problems []string
	exercised := r.exercised()
	for _, api := range slices.Sorted(maps.Keys(r.advertised)) {
		var missed []int16
		for v := int(r.advertised[api].oldest); v <= int(r.advertised[api].newest); v++ {
			if !exercised[api][int16(v)] {
				missed = append(missed, int16(v))
			}
		}
		if len(missed) > 0 {
			problems = append(problems, fmt.Sprintf("%s %s is advertised, but no scenario exercises it", apiName(api), showVersions(missed)))
		}
	}
	return problems
}

func (r *result) summary() string {
	answers, versions := 0, 0
	for _, rd := range r.rounds {
		answers += len(rd.millrace.steps)
	}
	exercised := r.exercised()
	for _, seen := range exercised {
		versions += len(seen)
	}
	return fmt.Sprintf("compared %d answers, at %d versions of %d APIs, in %v", answers, versions, len(exercised), time.Since(r.began).Round(time.Second))
}

// showVersions prints "v0-3,7".
func showVersions(versions []int16) string {
	versions = slices.Compact(slices.Sorted(slices.Values(versions)))
	var runs []string
	for len(versions) > 0 {
		length := 1
		for length < len(versions) && versions[length] == versions[length-1]+1 {
			length++
		}
		run := fmt.Sprint(versions[0])
		if length > 1 {
			run += fmt.Sprint("-", versions[length-1])
		}
		runs, versions = append(runs, run), versions[length:]
	}
	return "v" + strings.Join(runs, ",")
}

func (r *result) printTranscript(w io.Writer) {
	for _, rd := range r.rounds {
		for _, st := range rd.kafka.steps {
			fmt.Fprintf(w, "%s: %s: %s v%d %s\n", rd.name, st.label, apiName(st.api), st.version, st.answer)
		}
	}
}

// String leaves out the parts that are empty, such as tags that are not there.
func (n *node) String() string {
	if len(n.parts) == 0 {
		return n.value
	}
	var parts []string
	for _, name := range n.names {
		if text := n.parts[name].String(); text != "" {
			parts = append(parts, strings.TrimPrefix(name, ".")+"="+text)
		}
	}
	return "{" + strings.Join(parts, " ") + "}"
}
