package api

// Limits on queries and broadcasts.
const (
	MaxPayloadBytes = 16 << 10 // a query's arguments, or an event's payload
	MaxReplyBytes   = 1 << 20  // one peer's reply to a query
)

// TasksQuery is the query that a member answers with the names of the commands that it lists, one a line.
const TasksQuery = "kith.tasks"

// CheckPayload refuses a query or an event with a bad name, or too much data.
// what says which it is.
func CheckPayload(what, name string, data []byte) error {
	if len(data) > MaxPayloadBytes {
		return Errorf(ErrInvalid, "the %s carries more than the limit of 16 KiB; put the data in an object, and send its name", what)
	}
	return CheckName(what, name)
}
