package api

// Consistency is what a replica group promises. It is fixed when the group is created.
type Consistency string

const (
	// Strict is strictly serializable, and needs a quorum.
	Strict Consistency = "strict"
	// Ordered is Strict, and gives every change a revision and keeps their history.
	Ordered Consistency = "ordered"
	// Causal reads and writes locally, and shows no write before its causes.
	Causal Consistency = "causal"
	// Slow reads and writes locally, and keeps only the order of each object's writes.
	Slow Consistency = "slow"
)

// Weak reports whether a group of this consistency works without a quorum.
func (c Consistency) Weak() bool { return c == Causal || c == Slow }
