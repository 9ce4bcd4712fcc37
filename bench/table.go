package bench

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A row is at the limit when the disk is this near to fio's speed, or the load this near to filling its cores.
const (
	diskFullPercent  = 85
	coresFullPercent = 95
)

// limit is how busy the three parts were, in percent.
type limit struct{ broker, load, disk float64 }

func (r *rowResult) limit() (l limit, measured bool) {
	if r.figure(plain, byteRate).samples == 0 {
		return l, false
	}
	l = limit{broker: r.figure(plain, brokerBusy).median, load: r.figure(plain, loadBusy).median}
	for m, fio := range map[metric][]float64{diskWrites: r.Fio.Write, diskReads: r.Fio.Read} {
		if len(fio) > 0 {
			l.disk = max(l.disk, 100*r.figure(plain, m).median/spreadOf(fio).median)
		}
	}
	return l, true
}

func (l limit) part() string {
	switch {
	case l.disk >= diskFullPercent:
		return "disk"
	case l.load >= coresFullPercent:
		return "load"
	}
	return "broker"
}

func limitCell(r *rowResult) string {
	l, measured := r.limit()
	if !measured {
		return "-"
	}
	part := l.part()
	if part == "broker" && l.broker < coresFullPercent && r.figure(plain, p50).samples > 0 {
		part = "offered rate"
	}
	return fmt.Sprintf("%s (broker %.0f%%, load %.0f%%, disk %.0f%%)", part, l.broker, l.load, l.disk)
}

// advantage is how many times better a is than b.
func (m metric) advantage(a, b spread) float64 {
	if m.perSecond() {
		return a.median / b.median
	}
	return b.median / a.median
}

func (l line) baseline(kafka *rowResult, millrace *results) (best spread) {
	if l.ownRow != 0 {
		return millrace.Rows[l.ownRow].figure(plain, l.metric)
	}
	for _, variant := range l.against {
		if s := kafka.figure(variant, l.metric); s.samples > 0 && (best.samples == 0 || l.metric.advantage(s, best) > 1) {
			best = s
		}
	}
	return best
}

// verdict judges a line that has a target and both its figures.
func (l line) verdict(ratio float64, kafka, millrace *rowResult) string {
	if held, _ := millrace.elections(l.variant); held > 0 {
		return "**no**: an election"
	}
	if l.metric.perSecond() && (!kafka.MemoryLimited || !millrace.MemoryLimited) {
		return "not judged: no memory limit"
	}
	if ratio >= l.target {
		return "yes"
	}
	if at, _ := millrace.limit(); l.metric.perSecond() && at.part() != "broker" {
		return "yes, at the " + at.part() + "'s limit"
	}
	return "**no**"
}

// electionCells have no ratio: Millrace must have held none, whatever Kafka did.
func (l line) electionCells(kafka, millrace *rowResult) []string {
	theirs, ours, met := "-", "-", ""
	if held, counted := kafka.elections(l.variant); counted {
		theirs = elections.format(held)
	}
	if held, counted := millrace.elections(l.variant); counted {
		if ours, met = elections.format(held), "yes"; held > 0 {
			met = "**no**"
		}
	}
	return []string{l.label, theirs, ours, "", "0", met}
}

func (l line) cells(number int, kafka, millrace *results) []string {
	if l.metric == elections {
		return l.electionCells(kafka.Rows[number], millrace.Rows[number])
	}
	if l.alone != nil {
		return append([]string{l.label}, l.alone(millrace.Rows[number])...)
	}
	theirs, ours := l.baseline(kafka.Rows[number], millrace), millrace.Rows[number].figure(l.variant, l.metric)
	var ratio, target, met string
	if l.target > 0 {
		target = fmt.Sprintf("%gx", l.target)
	}
	if theirs.median > 0 && ours.median > 0 {
		times := l.metric.advantage(ours, theirs)
		ratio = ratioCell(times)
		if l.target > 0 {
			met = l.verdict(times, kafka.Rows[number], millrace.Rows[number])
		}
	}
	return []string{l.label, theirs.String(), ours.String(), ratio, target, met}
}

// ratioCell rounds down, so that a miss never prints as its target.
func ratioCell(times float64) string { return fmt.Sprintf("%.2fx", math.Floor(times*100+1e-9)/100) }

func (s spread) String() string {
	switch s.samples {
	case 0:
		return "-"
	case 1:
		return digits(s.median)
	}
	return fmt.Sprintf("%s (%s to %s)", digits(s.median), digits(s.least), digits(s.most))
}

// digits writes three significant digits, or all those of a whole part that has more.
func digits(value float64) string {
	if value == 0 {
		return "0"
	}
	text := strconv.FormatFloat(value, 'f', max(0, 2-int(math.Floor(math.Log10(value)))), 64)
	for i := len(text) - 3; value >= 1000 && i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// scalingLines show Millrace on fewer shards than the broker's half of the cores.
func scalingLines(millrace *rowResult) (lines []line) {
	for shards := 1; millrace.figure(shardsVariant(shards), byteRate).samples > 0; shards *= 2 {
		lines = append(lines, line{label: "MB/s with " + shardsVariant(shards), metric: byteRate, variant: shardsVariant(shards)})
	}
	return lines
}

func table(selected []row, kafka, millrace *results) string {
	var b strings.Builder
	b.WriteString("| Row | Measure | Kafka | Millrace | Ratio | Target | Met |\n|---|---|---|---|---|---|---|\n")
	for _, r := range selected {
		title := fmt.Sprintf("%d %s", r.number, r.name)
		for _, l := range slices.Concat(r.lines, scalingLines(millrace.Rows[r.number])) {
			fmt.Fprintf(&b, "| %s | %s |\n", title, strings.Join(l.cells(r.number, kafka, millrace), " | "))
			title = ""
		}
		if theirs, ours := limitCell(kafka.Rows[r.number]), limitCell(millrace.Rows[r.number]); theirs != "-" || ours != "-" {
			fmt.Fprintf(&b, "|  | limited by | %s | %s |  |  |  |\n", theirs, ours)
		}
	}
	b.WriteString("\nFigures are medians, with the least and greatest round. A ratio above 1 favours Millrace.\n\n")
	for _, half := range []*results{kafka, millrace} {
		writeNotes(&b, selected, half)
	}
	return b.String()
}

// writeNotes has one note for each run that the rows came from.
func writeNotes(b *strings.Builder, selected []row, half *results) {
	var notes []string
	numbers := map[string][]string{}
	for _, r := range selected {
		result := half.Rows[r.number]
		if result == nil {
			continue
		}
		note := fmt.Sprintf("%s, %s. fio, MB/s: durable writes %v, reads %v.",
			result.Setup, result.At.Format(time.DateOnly), spreadOf(result.Fio.Write), spreadOf(result.Fio.Read))
		if numbers[note] == nil {
			notes = append(notes, note)
		}
		numbers[note] = append(numbers[note], strconv.Itoa(r.number))
	}
	for _, note := range notes {
		fmt.Fprintf(b, "- Rows %s: %s\n", strings.Join(numbers[note], ", "), note)
	}
}
