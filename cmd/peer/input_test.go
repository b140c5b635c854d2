package main

import (
	"slices"
	"strings"
	"testing"
)

func TestFlagsAreDecimal(t *testing.T) {
	for _, c := range []struct{ command, flag string }{{"resource add", "port"}, {"put", "if-version"}} {
		cmd, _, err := newApp(nil, nil, nil).root().Find(strings.Fields(c.command))
		if err == nil {
			err = cmd.Flags().Set(c.flag, "0443")
		}
		if got := cmd.Flag(c.flag).Value.String(); err != nil || got != "443" {
			t.Errorf("--%s 0443 is %s, %v", c.flag, got, err)
		}
	}
}

func TestListsAsPeopleSaveThem(t *testing.T) {
	for _, text := range []string{
		"a\nzoë b\n", "\uFEFFa\r\n\r\nzoë b", "a\rzoë b\r", "a\r\r\nzoë b\r\r\n", "\uFEFFa\n\uFEFFzoë b\n",
		"\xff\xfea\x00\r\x00\n\x00z\x00o\x00\xeb\x00 \x00b\x00",
	} {
		if got, err := readArguments(strings.NewReader(text)); err != nil || !slices.Equal(got, []string{"a", "zoë b"}) {
			t.Errorf("%q is %q, %v", text, got, err)
		}
	}
	if _, err := readArguments(strings.NewReader("a\r\nzo\xeb")); err == nil || !strings.Contains(err.Error(), "line 2") {
		t.Errorf("Latin-1 gave %v", err)
	}
}
