package api

// Limits on one publication to a topic.
const (
	MaxPublishBytes    = 1 << 20
	MaxPublishMessages = 1000
)

// CheckMessages refuses a publication that is empty or past a limit.
func CheckMessages(messages [][]byte) error {
	size := 0
	for _, message := range messages {
		size += len(message)
	}
	switch {
	case len(messages) == 0 || len(messages) > MaxPublishMessages:
		return Errorf(ErrInvalid, "a publication takes 1 to 1,000 messages, not %d", len(messages))
	case size > MaxPublishBytes:
		return Errorf(ErrInvalid, "the publication is larger than the limit of 1 MiB; put the data in an object, and publish its name")
	}
	return nil
}
