package plaintext

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestOnlyAMarkChangesAnything(t *testing.T) {
	for saved, want := range map[string]string{
		"": "", "a": "a", "\xff": "\xff", "zo\xeb": "zo\xeb", "\uFEFFzo\xeb": "zo\xeb", "\xff\xfe\xeb\x00": "ë", "\xfe\xff\x00\xeb": "ë",
	} {
		streamed, err := io.ReadAll(Reader(iotest.OneByteReader(strings.NewReader(saved))))
		if whole := Bytes([]byte(saved)); err != nil || string(streamed) != want || string(whole) != want {
			t.Errorf("%q is %q, and as a stream %q, %v", saved, whole, streamed, err)
		}
	}
}

func TestAShortLineIsNotHeldBack(t *testing.T) {
	saved, line := io.MultiReader(strings.NewReader("a\n"), readerThatFails{t}), make([]byte, 10)
	if n, err := Reader(saved).Read(line); err != nil || string(line[:n]) != "a\n" {
		t.Errorf("got %q, %v", line[:n], err)
	}
}

type readerThatFails struct{ t *testing.T }

func (r readerThatFails) Read([]byte) (int, error) {
	r.t.Error("it waited for more")
	return 0, io.EOF
}
