package main

import (
	"fmt"
	"go/scanner"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

var (
	quotedCommand  = regexp.MustCompile("[`']peer\\s([^`']+)")
	exampleCommand = regexp.MustCompile(`\bpeer ([^|&#()\n]+)`)
	commandWord    = regexp.MustCompile(`^[a-z]+$`)
)

// checkLine fails if the words after "peer" name a command or a flag that there is not.
func checkLine(root *cobra.Command, line string) error {
	line, _, _ = strings.Cut(line, " -- ")
	cmd, words := root, strings.Fields(line)
	for len(words) > 0 && cmd.HasSubCommands() && commandWord.MatchString(words[0]) {
		sub, _, _ := cmd.Find(words[:1])
		if sub == cmd {
			return fmt.Errorf("%s has no command %s", cmd.CommandPath(), words[0])
		}
		cmd, words = sub, words[1:]
	}
	for _, word := range words {
		word, _, _ = strings.Cut(word, "=")
		if name, isFlag := strings.CutPrefix(word, "--"); isFlag && name != "help" && cmd.Flag(name) == nil {
			return fmt.Errorf("%s has no flag %s", cmd.CommandPath(), word)
		}
	}
	return nil
}

func TestExamplesNameRealCommandsAndFlags(t *testing.T) {
	root := newApp(nil, nil, nil).root()
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		for _, match := range exampleCommand.FindAllStringSubmatch(cmd.Example, -1) {
			if err := checkLine(root, match[1]); err != nil {
				t.Errorf("in the examples of %s: %v", cmd.CommandPath(), err)
			}
		}
		for _, sub := range cmd.Commands() {
			visit(sub)
		}
	}
	visit(root)
}

func TestMessagesNameRealCommandsAndFlags(t *testing.T) {
	root, checked := newApp(nil, nil, nil).root(), 0
	err := filepath.WalkDir("../..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		source, err := os.ReadFile(path)
		for _, text := range stringLiterals(source) {
			for _, match := range quotedCommand.FindAllStringSubmatch(text, -1) {
				checked++
				if err := checkLine(root, match[1]); err != nil {
					t.Errorf("%s: %v", path, err)
				}
			}
		}
		return err
	})
	if err != nil || checked < 100 {
		t.Errorf("checked %d commands: %v", checked, err)
	}
}

func stringLiterals(source []byte) (texts []string) {
	var s scanner.Scanner
	s.Init(token.NewFileSet().AddFile("", -1, len(source)), source, nil, 0)
	for _, kind, literal := s.Scan(); kind != token.EOF; _, kind, literal = s.Scan() {
		if text, err := strconv.Unquote(literal); kind == token.STRING && err == nil {
			texts = append(texts, text)
		}
	}
	return texts
}
