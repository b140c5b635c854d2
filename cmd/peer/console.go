package main

import (
	"fmt"
	"io"
	"os"

	"github.com/mattn/go-isatty"

	"example.com/kith/api"
	"example.com/kith/internal/display"
	"example.com/kith/internal/logging"
)

// console is the standard streams, and the form in which results go to them.
type console struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	json           bool
}

// print writes doc under --json, and otherwise text, whose parts that came from
// users must have passed through plain.
func (con *console) print(doc any, text string) error {
	if con.json {
		return display.WriteJSON(con.stdout, doc)
	}
	_, err := io.WriteString(con.stdout, text)
	return err
}

// printBytes writes doc under --json, and otherwise data: exactly, unless a
// terminal would take parts of it as commands.
func (con *console) printBytes(doc any, data []byte) error {
	if isTerminal(con.stdout) {
		return con.print(doc, plainLines(string(data)))
	}
	return con.print(doc, string(data))
}

// input returns an argument's bytes, or standard input if it is "-". It reads
// just enough past the limit to tell that the value is larger.
func (con *console) input(arg string) ([]byte, error) {
	if arg != "-" {
		return []byte(arg), nil
	}
	value, err := io.ReadAll(io.LimitReader(con.stdin, api.MaxValueBytes+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read standard input: %w", err)
	}
	return value, nil
}

// inputLeft returns how much of standard input is unread, or 0 unless it is a file.
func (con *console) inputLeft() int64 {
	file, ok := con.stdin.(*os.File)
	if !ok {
		return 0
	}
	info, statErr := file.Stat()
	at, seekErr := file.Seek(0, io.SeekCurrent)
	if statErr != nil || seekErr != nil || !info.Mode().IsRegular() {
		return 0
	}
	return info.Size() - at
}

func (con *console) flushLog() {
	if log, ok := con.stderr.(*logging.Queue); ok {
		log.Flush()
	}
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && isatty.IsTerminal(file.Fd())
}
