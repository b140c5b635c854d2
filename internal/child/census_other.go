//go:build !linux

package child

// census can neither find strays nor measure memory without Linux's /proc.
type census struct {
	group int
	mark  string
}

func (*census) memory() int64 { return 0 }
func (*census) killStrays()   {}
