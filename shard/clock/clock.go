// Package clock is the broker's only source of time, so that a simulation can supply its own.
package clock

import "time"

// Clock tells the time. Any goroutine may call it.
type Clock interface {
	Now() time.Time
}

// System is the machine's clock.
type System struct{}

// Now implements Clock.
func (System) Now() time.Time { return time.Now() }

// Manual is a clock that moves only when told to. It serves one goroutine.
type Manual struct{ Time time.Time }

// Now implements Clock.
func (m *Manual) Now() time.Time { return m.Time }

// Advance moves the clock by d.
func (m *Manual) Advance(d time.Duration) { m.Time = m.Time.Add(d) }
