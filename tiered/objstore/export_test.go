package objstore

import "time"

// PartBytes lets tests write objects of several parts.
const PartBytes = partBytes

// Hurry makes an S3 store pause for next to no time between tries, and sets how long it bears a stall.
func Hurry(s Store, stall time.Duration) {
	b := s.(*bucket)
	b.patience.pause, b.patience.stall = time.Millisecond, stall
}
