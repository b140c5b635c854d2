package main

import (
	"bytes"
	"io"
	"os"
	"regexp"
)

type state int

const (
	alive state = iota + 1
	suspect
	dead
)

var stateWords = map[string]state{"alive": alive, "transit": suspect, "dead": dead, "Join": alive, "Failed": dead}

// view is what one member believes of the others. It comes from the member's
// log, since asking would cost the CPU that is being measured.
type view struct {
	self, path string
	// change matches a word of stateWords, and then a name.
	change *regexp.Regexp
	offset int64

	states    map[string]state
	suspected map[string]int
}

func newView(self, path string, change *regexp.Regexp) *view {
	return &view{self: self, path: path, change: change, states: map[string]state{}, suspected: map[string]int{}}
}

// read takes in the lines that are new.
func (v *view) read() error {
	log, err := os.Open(v.path)
	if err != nil {
		return err
	}
	defer log.Close()
	text, err := io.ReadAll(io.NewSectionReader(log, v.offset, 1<<40))
	text = text[:bytes.LastIndexByte(text, '\n')+1]
	v.offset += int64(len(text))
	for _, match := range v.change.FindAllSubmatch(text, -1) {
		name, now := string(match[2]), stateWords[string(match[1])]
		if v.states[name] = now; now == suspect {
			v.suspected[name]++
		}
	}
	return err
}

func (v *view) othersAlive() (count int) {
	for name, s := range v.states {
		if s == alive && name != v.self {
			count++
		}
	}
	return count
}
