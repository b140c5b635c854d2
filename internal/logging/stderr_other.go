//go:build !unix

package logging

import (
	"io"
	"os"
)

// Stderr returns standard error.
func Stderr() io.Writer { return os.Stderr }
