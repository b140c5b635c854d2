package api

// Limits on tasks. A checkpoint may have MaxValueBytes.
const (
	MaxTaskArgsBytes   = 64 << 10 // the arguments of one task
	MaxTaskOutputBytes = 8 << 20  // standard output and standard error together
	MaxTaskThreads     = 64
	MaxBatchTasks      = 10_000
	MaxBatchBytes      = 16 << 20 // the arguments of all the tasks of a batch
	MaxTaskRetries     = 100
	MaxTaskInputs      = 64 // the files and directories given to one task
)

// Limits on one input of a task, and on its result.
const (
	MaxTaskFileBytes int64 = 4 << 30 // the contents of all its files
	MaxTaskFiles           = 100_000 // its files, directories and links
	// MaxTaskArchiveBytes leaves room for their names.
	MaxTaskArchiveBytes = MaxTaskFileBytes + 512<<20
)
