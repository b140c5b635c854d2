// Package display writes text that people and terminals read.
package display

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"unicode"
)

// IsControl reports whether r acts on a terminal instead of showing there.
func IsControl(r rune) bool { return unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) }

// WriteJSON writes a document as one line, with every control character escaped.
func WriteJSON(w io.Writer, doc any) error {
	var encoded, out bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(doc); err != nil {
		return err
	}
	for _, r := range encoded.String() {
		if r != '\n' && IsControl(r) { // the encoder lets those above U+001F through
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	_, err := w.Write(out.Bytes())
	return err
}

// Count returns a number and a noun whose plural ends in s.
func Count[N int | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
