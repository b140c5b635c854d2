package api

// Limits on schedules and kept tasks, which together are the standing tasks.
const (
	MaxStandingTasks = 500
	MaxStandingBytes = 8 << 10 // the name, schedule and arguments of one
	MaxKeptCopies    = 64
)
