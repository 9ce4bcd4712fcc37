package batch

import (
	"slices"
	"strconv"
)

// Codec is a compression format, numbered as in a batch's attributes.
type Codec int8

// The codecs. KeepCodec is a topic's wish to store whatever the producer chose.
const (
	KeepCodec Codec = iota - 1
	None
	Gzip
	Snappy
	LZ4
	Zstd
)

var codecNames = []string{"producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"}

// ParseCodec reads a value of compression.type.
func ParseCodec(name string) (Codec, bool) {
	i := slices.Index(codecNames, name)
	return KeepCodec + Codec(max(i, 0)), i >= 0
}

// String is the codec's name in compression.type.
func (c Codec) String() string {
	if c < KeepCodec || c > Zstd {
		return "codec " + strconv.Itoa(int(c))
	}
	return codecNames[c-KeepCodec]
}
