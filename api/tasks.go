package api

// Limits on tasks. A checkpoint may have MaxValueBytes.
const (
	MaxTaskArgsBytes   = 64 << 10 // the arguments of one task
	MaxTaskOutputBytes = 8 << 20  // standard output and standard error together
	MaxTaskThreads     = 64
	MaxBatchTasks      = 10_000
	MaxBatchBytes      = 16 << 20 // the arguments of all the tasks of a batch
)
