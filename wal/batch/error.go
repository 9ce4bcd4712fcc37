package batch

import "fmt"

// Kafka's error codes.
const (
	codeUnknownServerError     = -1
	codeCorruptMessage         = 2
	codeMessageTooLarge        = 10
	codeInvalidTimestamp       = 32
	codeUnsupportedCompression = 76
	codeInvalidRecord          = 87
)

// maxRecordErrors bounds Error.Records, so that a small request cannot ask for a huge response.
const maxRecordErrors = 100

// Error is a refusal, in the terms of a Produce response. Its Error method gives the cause even when Message is empty.
type Error struct {
	Code    int16         // Kafka's error code
	Message string        // empty where Kafka sends null
	Records []RecordError // the first of the records at fault
	Early   bool          // Kafka finds this fault before it looks at the partition, so its answer has no log start offset

	cause string
}

// RecordError blames one record, by its place in the batch.
type RecordError struct {
	Index   int32
	Message string
}

func (e *Error) Error() string { return "batch refused: " + e.cause }

func refuse(code int16, format string, args ...any) error {
	return &Error{Code: code, cause: fmt.Sprintf(format, args...)}
}
