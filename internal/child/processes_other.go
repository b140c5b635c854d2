//go:build !linux && !darwin

package child

// There is no table of processes to read here, so a processTree finds nothing.

func listProcesses() []int            { return nil }
func readProcess(int) (process, bool) { return process{}, false }
func hasMark(int, string) bool        { return false }
func inheritOrphans()                 {}
