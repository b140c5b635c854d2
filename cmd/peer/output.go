package main

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode/utf8"

	"example.com/kith/internal/display"
)

// plain makes text safe to show within one line.
func plain(text string) string { return escape(text, "") }

// plainLines is like plain, but keeps line breaks and tabs.
func plainLines(text string) string { return escape(text, "\n\t") }

func escape(text, keep string) string {
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		if (r == utf8.RuneError && size == 1) || (display.IsControl(r) && !strings.ContainsRune(keep, r)) {
			char = strings.Trim(strconv.Quote(char), `"`)
		}
		out.WriteString(char)
		text = text[size:]
	}
	return out.String()
}

// table lays out rows in columns, and makes every cell plain.
func table(rows ...[]string) string {
	var aligned, out strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprint(w, plain(cell), "\t")
		}
		fmt.Fprintln(w)
	}
	_ = w.Flush() // a strings.Builder cannot fail
	for line := range strings.Lines(aligned.String()) {
		out.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return out.String()
}

// pairs shows labels or attributes as KEY=VALUE, in order.
func pairs(m map[string]string) string {
	var shown []string
	for _, key := range slices.Sorted(maps.Keys(m)) {
		shown = append(shown, key+"="+m[key])
	}
	return strings.Join(shown, " ")
}
