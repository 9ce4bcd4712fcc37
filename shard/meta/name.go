package meta

import (
	"errors"
	"fmt"
)

// maxTopicName is Kafka's limit, which leaves room for a partition number in a folder's name.
const maxTopicName = 249

// ValidTopicName returns an error that says why, if Kafka would not allow a topic this name.
func ValidTopicName(name string) error {
	switch {
	case name == "":
		return errors.New("topic name is invalid: it is empty")
	case name == "." || name == "..":
		return fmt.Errorf("topic name is invalid: '%s' is not allowed", name)
	case len(name) > maxTopicName:
		return fmt.Errorf("topic name is invalid: it is %d bytes long, and the limit is %d", len(name), maxTopicName)
	}
	for _, c := range []byte(name) {
		letter := c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z'
		if allowed := letter || c >= '0' && c <= '9' || c == '.' || c == '_' || c == '-'; !allowed {
			return fmt.Errorf("topic name is invalid: '%s' may hold only ASCII letters, digits, '.', '_' and '-'", name)
		}
	}
	return nil
}
