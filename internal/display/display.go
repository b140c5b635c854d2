// Package display writes text that people and terminals read.
package display

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"
	"time"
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

// Some lists a few names, and counts the rest.
func Some(names []string) string {
	const most = 5
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// Duration gives a time in one unit.
func Duration(d time.Duration) string {
	switch {
	case d < time.Second:
		return fmt.Sprint(max(d, 0).Milliseconds(), " ms")
	case d < 100*time.Second:
		return fmt.Sprintf("%.0f s", d.Seconds())
	case d < 100*time.Minute:
		return fmt.Sprintf("%.0f min", d.Minutes())
	}
	return fmt.Sprintf("%.1f h", d.Hours())
}

// Distinct takes peers' names by their IDs, and adds the ID's start to those that several have.
func Distinct(names map[string]string) map[string]string {
	bearers := map[string]int{}
	for _, name := range names {
		bearers[name]++
	}
	distinct := make(map[string]string, len(names))
	for id, name := range names {
		if distinct[id] = name; bearers[name] > 1 {
			distinct[id] = fmt.Sprintf("%s (%.16s)", name, id)
		}
	}
	return distinct
}

var needsNoQuotes = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// ShellWord quotes text for pasting into a POSIX shell.
func ShellWord(text string) string {
	if needsNoQuotes.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
