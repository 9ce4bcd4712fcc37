package config

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Values holds settings by key, each in the form that Key.Parse returns.
type Values map[string]string

var (
	integerBits = map[kmsg.ConfigType]int{kmsg.ConfigTypeShort: 16, kmsg.ConfigTypeInt: 32, kmsg.ConfigTypeLong: 64}
	replicaList = regexp.MustCompile(`^(\*|(\d+:\d+)?(,(\d+:\d+)?)*)$`)
)

// Parse checks a value against the key's type and limits, and returns it as Kafka would print it.
func (k *Key) Parse(raw string) (string, error) {
	value, err := k.parse(strings.TrimSpace(raw))
	if err != nil {
		// The answer quotes the value, and must fit a protocol string.
		return "", fmt.Errorf("invalid value %.200s for configuration %s: %w", raw, k.Name, err)
	}
	return value, nil
}

func (k *Key) parse(value string) (string, error) {
	switch k.Type {
	case kmsg.ConfigTypeBoolean:
		if value = strings.ToLower(value); value != "true" && value != "false" {
			return "", errors.New("expected true or false")
		}
	case kmsg.ConfigTypeShort, kmsg.ConfigTypeInt, kmsg.ConfigTypeLong:
		n, err := strconv.ParseInt(value, 10, integerBits[k.Type])
		if err != nil {
			return "", fmt.Errorf("not a number of type %s: expected digits alone, within %d bits", k.Type, integerBits[k.Type])
		}
		value = strconv.FormatInt(n, 10)
	case kmsg.ConfigTypeDouble:
		f, err := strconv.ParseFloat(value, 64)
		if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
			return "", errors.New("not a number of type DOUBLE: expected one such as 0.5")
		}
		value = javaDouble(f)
	case kmsg.ConfigTypeList:
		return k.parseList(value)
	}
	return value, k.allow(value)
}

func (k *Key) parseList(value string) (string, error) {
	items := SplitList(value)
	value = strings.Join(items, ",")
	if slices.Contains(k.allowed, "replicas") {
		if !replicaList.MatchString(value) {
			return "", errors.New("expected * or a list of the form partition:broker,partition:broker")
		}
		return value, nil
	}
	for _, item := range items {
		if item == "" {
			return "", errors.New("the list has an empty item: remove the extra comma")
		}
		if err := k.allow(item); err != nil {
			return "", err
		}
	}
	return value, nil
}

// SplitList returns the items of a comma-separated value, trimmed and each once.
func SplitList(value string) []string {
	if strings.TrimSpace(value) == "" {
		return nil
	}
	var items []string
	seen := map[string]bool{}
	for item := range strings.SplitSeq(value, ",") {
		if item = strings.TrimSpace(item); !seen[item] {
			items, seen[item] = append(items, item), true
		}
	}
	return items
}

func (k *Key) allow(value string) error {
	var wanted []string
	for _, alternative := range k.allowed {
		low, high, isRange := strings.Cut(alternative, "..")
		switch {
		case !isRange && value == alternative,
			isRange && float(value) >= float(low) && (high == "" || float(value) <= float(high)):
			return nil
		case !isRange:
			wanted = append(wanted, alternative)
		case high == "":
			wanted = append(wanted, "at least "+low)
		default:
			wanted = append(wanted, "from "+low+" to "+high)
		}
	}
	if wanted == nil {
		return nil
	}
	return fmt.Errorf("must be %s", strings.Join(wanted, " or "))
}

// javaDouble prints f as Java does, because tools compare settings as text.
func javaDouble(f float64) string {
	format := byte('f')
	if size := math.Abs(f); size != 0 && (size < 1e-3 || size >= 1e7) {
		format = 'E'
	}
	digits, exponent, scientific := strings.Cut(strconv.FormatFloat(f, format, -1, 64), "E")
	if !strings.Contains(digits, ".") {
		digits += ".0"
	}
	if scientific {
		digits += "E" + strconv.FormatInt(integer(exponent), 10)
	}
	return digits
}

// integer and float read a value that Parse or a table has vouched for.
func integer(value string) int64 { return vouched(strconv.ParseInt(value, 10, 64)) }
func float(value string) float64 { return vouched(strconv.ParseFloat(value, 64)) }

func vouched[N int64 | float64](n N, err error) N {
	if err != nil {
		panic(fmt.Sprintf("config: a value was used unchecked: %v", err))
	}
	return n
}
