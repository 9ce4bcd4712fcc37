package config

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/magiconair/properties"
)

// maxFileBytes keeps a wrong path, such as a log segment's, from being read whole.
const maxFileBytes = 1 << 20

// assignment is a key's value, and the place that gave it, for messages.
type assignment struct{ value, where string }

// Load reads a Java properties file, unless file is "", and then the key=value pairs of sets. The last value
// of a key wins. The error names every key that is wrong.
func Load(file string, sets []string) (*Broker, error) {
	given := map[string]assignment{}
	if file != "" {
		text, err := readFile(file)
		if err != nil {
			return nil, fmt.Errorf("reading the settings: %w", err)
		}
		if given, err = parseProperties(file, text); err != nil {
			return nil, err
		}
	}
	for _, set := range sets {
		name, value, ok := strings.Cut(set, "=")
		if !ok {
			return nil, fmt.Errorf("--set %s: write it as key=value", set)
		}
		given[strings.TrimSpace(name)] = assignment{value, "--set"}
	}
	return interpret(given)
}

func readFile(file string) (string, error) {
	f, err := os.Open(file)
	if err != nil {
		return "", err
	}
	defer func() { _ = f.Close() }() // only read
	raw, err := io.ReadAll(io.LimitReader(f, maxFileBytes+1))
	switch {
	case err != nil:
		return "", err
	case len(raw) > maxFileBytes:
		return "", fmt.Errorf("%s is larger than %d bytes: is it a properties file?", file, maxFileBytes)
	}
	return string(raw), nil
}

// parseProperties hands the library one entry at a time, because it does not say on which line a key was.
func parseProperties(file, text string) (map[string]assignment, error) {
	loader := properties.Loader{Encoding: properties.UTF8, DisableExpansion: true}
	lines := strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(text, "\ufeff")), "\n")
	given := map[string]assignment{}
	for i := 0; i < len(lines); i++ {
		first := i
		if start := strings.TrimSpace(lines[i]); start == "" || start[0] == '#' || start[0] == '!' {
			continue
		}
		for i+1 < len(lines) && continues(lines[i]) {
			i++
		}
		where, entry := fmt.Sprintf("%s:%d", file, first+1), strings.Join(lines[first:i+1], "\n")
		if !utf8.ValidString(entry) || strings.ContainsRune(entry, 0) {
			return nil, fmt.Errorf("%s: the line is not UTF-8 text: save the file as UTF-8", where)
		}
		parsed, err := loader.LoadBytes([]byte(entry + "\n"))
		if err != nil {
			return nil, fmt.Errorf("%s: write the entry as key=value, with any backslash doubled (within the entry, %w)", where, err)
		}
		for name, value := range parsed.Map() {
			given[name] = assignment{value, where}
		}
	}
	return given, nil
}

// continues reports whether a line ends in a backslash that is not itself escaped.
func continues(line string) bool { return (len(line)-len(strings.TrimRight(line, `\`)))%2 == 1 }

func interpret(given map[string]assignment) (*Broker, error) {
	const maxProblems = 20
	values := Values{}
	var idle []string
	var problems []error
	for _, name := range slices.Sorted(maps.Keys(given)) {
		effect, err := values.accept(name, given[name].value)
		if err != nil {
			if problems = append(problems, fmt.Errorf("%s: %w", given[name].where, err)); len(problems) == maxProblems {
				break
			}
		} else if effect != used {
			idle = append(idle, name)
		}
	}
	if problems != nil {
		return nil, errors.Join(problems...)
	}
	b, err := newBroker(values)
	if err != nil {
		return nil, err
	}
	b.Ignored = idle
	return b, nil
}

// Names that are not in the table: those made with a prefix, those that Kafka's plug-ins read, and those that
// Kafka has dropped but older files still hold.
var (
	securityName = regexp.MustCompile(`^(listener\.name\..*\.)?(ssl|sasl|principal)\.|^(super\.users|allow\.everyone\.if\.no\.acl\.found)$`)
	absentName   = regexp.MustCompile(`^config\.providers\.`)
	ignoredName  = regexp.MustCompile(`^(listener\.name|rsm\.config|rlmm\.config|zookeeper)\.|` +
		`^(inter\.broker\.protocol\.version|log\.message\.(format\.version|downconversion\.enable)|offsets\.commit\.required\.acks|` +
		`broker\.id\.generation\.enable|reserved\.broker\.max\.id|leader\.imbalance\.per\.broker\.percentage)$`)
)

// accept checks one setting, stores it if it is in the table, and says whether it has an effect.
func (v Values) accept(name, raw string) (use, error) {
	k := BrokerKeys.Find(name)
	switch {
	case k != nil:
	case securityName.MatchString(name):
		return "", refuse(name, security)
	case absentName.MatchString(name):
		return "", refuse(name, absent)
	case ignoredName.MatchString(name):
		return ignored, nil
	default:
		return "", unknownKey(name)
	}
	value, err := k.Parse(raw)
	if k.use == security || k.use == absent {
		if err != nil || value != k.Default() {
			return "", refuse(name, k.use)
		}
		return used, nil // it asks for just what it gets
	}
	v[name] = value
	return k.use, err
}

func refuse(name string, why use) error {
	if why == security {
		return fmt.Errorf("%s asks for protection that this build cannot give (it has no TLS, SASL, ACLs or policy plug-ins): remove the key to run without it", name)
	}
	return fmt.Errorf("%s: this build has no such feature: remove the key", name)
}

func unknownKey(name string) error {
	if k := TopicKeys.Find(name); k != nil && len(k.family) > 0 {
		return fmt.Errorf("%s is a topic's key: the broker's default for it is %s", name, k.family[0])
	}
	return fmt.Errorf("unknown key %.100q: the nearest is %s", name, BrokerKeys.nearest(name))
}
