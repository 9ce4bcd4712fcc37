package shard

import (
	"errors"
	"time"

	"golang.org/x/time/rate"

	"millrace/shard/id"
	"millrace/shard/mem"
	"millrace/tiered"
	"millrace/wal"
)

const (
	uploadPiece = 512 << 10
	// An upload ends at maxUploadFactor times tiered.upload.bytes, or at minUploadCap, so that a backlog commits as it goes.
	maxUploadFactor = 4
	minUploadCap    = 16 << 20
)

var errChanged = errors.New("the local log was trimmed or compacted meanwhile")

// uploads reports whether new records go to the bucket. Those of a compacted topic must, once any have: a tombstone that
// was compacted away on disk would leave its key alive there.
func (c *cloud) uploads() bool {
	return c.config.Remote || c.config.Compact && len(c.state.Tier.Objects) > 0
}

func (c *cloud) nextToUpload() id.Offset { return max(c.state.Tier.End, c.state.Start()) }

// urgent reports whether an upload is due for its size: a segment is sealed, or enough waits.
func (c *cloud) urgent() bool {
	return c.waiting >= c.shard.Config.Tier.UploadBytes || c.nextToUpload() < c.log.Unsealed()
}

func (c *cloud) startUpload() {
	s, t := c.shard, &c.state.Tier
	from := c.nextToUpload()
	if c.uploading || !c.uploads() || from >= c.high {
		return
	}
	if c.waitingSince.IsZero() {
		// What an earlier leader left may have waited most of its time already.
		c.waitingSince = s.now
		if c.state.EpochAt(from) != c.term {
			c.waitingSince = s.now.Add(-s.Config.Tier.UploadInterval * 3 / 4)
		}
	}
	// A tenth of the time is left for the upload itself.
	if !c.urgent() && s.now.Sub(c.waitingSince) < s.Config.Tier.UploadInterval*9/10 {
		return
	}
	if !s.tierWork.uploads.has(c) {
		if c.urgent() {
			s.tierWork.pressedAt = s.now
		}
		return
	}
	if t.End < t.Since && len(t.Objects) > 0 && c.compactions != c.log.Compactions() {
		// Replicas compact for themselves, so what was there before the tier must all come from one of them.
		c.uploading = true
		c.commit(&tiered.Change{Replace: true, Era: t.Era, Adopted: t.Adopted}, c.uploaded)
		return
	}
	c.upload(from)
}

func (c *cloud) upload(from id.Offset) {
	s, change := c.shard, &tiered.Change{}
	if c.config.Compact {
		change.Since = c.high
	}
	waiting, began := c.waiting, s.now
	c.uploading, c.waiting, c.compactions = true, 0, c.log.Compactions()
	s.tierWork.uploads.free--
	u := &upload{from: from, limit: c.high, room: max(maxUploadFactor*s.Config.Tier.UploadBytes, minUploadCap), limiter: s.Tier.Uploads}
	c.begin(u, func(o tiered.Object, err error) {
		s.tierWork.uploads.release(s)
		change.Add = []tiered.Object{o}
		c.commitObject(change, u.key, err, func(err error) {
			switch {
			case err != nil:
				c.waiting += waiting
			case o.Next < u.limit:
				c.waiting += max(waiting-o.Data, 0)
			case o.Next < c.high:
				c.waitingSince = began
			default:
				c.waitingSince = time.Time{}
			}
			c.uploaded(err)
		})
	})
}

func (c *cloud) uploaded(err error) {
	c.uploading = false
	c.outcome("an upload", err)
}

// commitObject commits a change that names a new key, unless writing that failed.
func (c *cloud) commitObject(change *tiered.Change, key string, err error, done func(error)) {
	finish := func(err error) {
		c.release([]string{key})
		done(err)
	}
	if err != nil {
		finish(err)
	} else {
		c.commit(change, finish)
	}
}

// upload copies a range of the local log into one object, a piece at a time.
type upload struct {
	from, limit id.Offset
	room        int64 // it ends early once it has written this much
	limiter     *rate.Limiter
	hold        func(resume func(), giveUp func(error)) bool // a merge's

	cloud       *cloud
	key         string
	compactions int32
	writer      *tiered.Writer
	reader      wal.Reader
	piece       []byte
	done        func(tiered.Object, error)
}

func (c *cloud) begin(u *upload, done func(tiered.Object, error)) {
	s := c.shard
	c.serial++
	u.cloud, u.done, u.key, u.compactions = c, done, c.place().DataKey(u.from, c.term, c.serial), c.log.Compactions()
	c.inFlight[u.key] = true
	u.writer = tiered.NewWriter(s.Tier.Bucket, u.key, c.place(), c.description(), u.from, s.now.UnixMilli())
	u.writer.Start = c.state.Start()
	u.reader = wal.Reader{Loan: mem.Loan{Budget: &s.lending.Budget}, Loaded: func() { s.Send(s, u.step) }}
	u.step()
}

func (u *upload) step() {
	c := u.cloud
	switch {
	case c.cloud != c || c.shard.stopping:
		u.fail(errGivenUp)
	case u.from >= u.limit || u.room <= 0:
		var o tiered.Object
		c.job(func() (err error) {
			if o, err = u.writer.Finish(u.from); err != nil {
				u.writer.Abort()
			}
			return err
		}, func(err error) { u.done(o, err) })
	case u.from < c.log.First() || u.compactions != c.log.Compactions():
		u.fail(errChanged)
	case u.hold != nil && u.hold(u.step, u.fail):
	default:
		u.copyPiece()
	}
}

func (u *upload) copyPiece() {
	c, s := u.cloud, u.cloud.shard
	u.reader.Slices = u.reader.Slices[:0]
	result := c.log.Read(&u.reader, wal.Range{From: u.from, Limit: u.limit, MaxBytes: uploadPiece, AtLeastOne: true, Aside: true})
	if result.Cold {
		return
	} else if result.Err != nil {
		c.codeOf(result.Err)
		u.fail(result.Err)
		return
	}
	// The store may take minutes, and the log's memory is needed sooner.
	u.piece = u.piece[:0]
	for _, slice := range u.reader.Slices {
		u.piece = append(u.piece, slice...)
	}
	s.giveBack(&u.reader)
	if u.from, u.room = result.Next, u.room-int64(result.Bytes); result.Bytes == 0 {
		u.from = u.limit
	}
	c.job(func() error { return u.writer.Write(u.piece) }, func(err error) {
		if err != nil {
			u.fail(err)
		} else {
			s.pace(u.limiter, int64(result.Bytes), u.step)
		}
	})
}

func (u *upload) fail(cause error) {
	u.cloud.shard.giveBack(&u.reader)
	u.cloud.job(func() error {
		u.writer.Abort()
		return cause
	}, func(err error) { u.done(tiered.Object{}, err) })
}
