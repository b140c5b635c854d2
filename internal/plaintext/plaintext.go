// Package plaintext turns what editors and shells save as text into UTF-8. It
// goes by the byte-order mark alone, and passes anything else on as it is.
package plaintext

import (
	"bufio"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Bytes drops a byte-order mark, and decodes the UTF-16 that one announces.
func Bytes(saved []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), saved) // neither decoder fails
	return text
}

// Reader is Bytes for a stream. It waits for the first byte.
func Reader(saved io.Reader) io.Reader {
	buffered := bufio.NewReader(saved)
	// The decoder waits for three, which would hold back a short first line.
	const leastOfAMark = 0xEF
	switch first, err := buffered.Peek(1); {
	case err != nil:
		return ended{err}
	case first[0] < leastOfAMark:
		return buffered
	}
	return transform.NewReader(buffered, unicode.BOMOverride(transform.Nop))
}

// ended repeats the error that Peek has taken: a terminal tells of its end only once.
type ended struct{ err error }

func (e ended) Read([]byte) (int, error) { return 0, e.err }
