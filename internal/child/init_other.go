//go:build !linux

package child

import "errors"

// Init is for process 1 of a container, which only Linux has.
func Init() (code int, err error) {
	return 0, errors.New("the peer cannot be process 1 on this system")
}
