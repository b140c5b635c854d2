package client

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"io"
	"strings"
	"testing"
)

func TestLinesThatAreTooLongToHoldAreStreamed(t *testing.T) {
	const buffer = 32 << 10
	read := func(text string) (value []byte, next string, err error) {
		in := bufio.NewReaderSize(strings.NewReader(text), buffer)
		line, err := readImportLine(in)
		if err != nil {
			return nil, "", err
		}
		value, err = io.ReadAll(line.reader())
		rest, _ := io.ReadAll(in)
		return value, string(rest), err
	}
	// The closing quote and brace fall on either side of a buffer's end.
	for size := 3*buffer/2 - 40; size < 3*buffer/2; size++ {
		want := bytes.Repeat([]byte{0xfb}, size)
		for _, name := range []string{"a", "ab", "abc", `\",\"value_base64\":\"`} {
			got, next, err := read(`{"name": "` + name + `", "value_base64": "` + base64.StdEncoding.EncodeToString(want) + "\" }\r\nnext")
			if err != nil || !bytes.Equal(got, want) || next != "next" {
				t.Fatalf("%d bytes under %s: got %d, then %q: %v", size, name, len(got), next, err)
			}
		}
	}
	long := strings.Repeat("AAAA", buffer)
	for text, cause := range map[string]string{
		`{"name":"a","value_base64":"` + long:                                         "ends within",
		`{"name":"a","value_base64":"` + long + "\n" + `"}`:                           "ends within",
		`{"name":"a","value_base64":"` + long + `!AAA"}`:                              "illegal base64",
		`{"name":"a","value_base64":"` + long + `","expires":"2030-01-01T00:00:00Z"}`: "last field",
		`{"name":"a","value":"` + long + `"}`:                                         "last field",
		`{"value_base64":"` + long + `"}`:                                             "name is empty",
	} {
		if _, _, err := read(text); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%.40s: got %v, want %s", text, err, cause)
		}
	}
}

func TestALineThatCannotBeReadAsMeantSaysWhy(t *testing.T) {
	for text, cause := range map[string]string{
		"{\n":                       "one whole JSON object",
		`[{"name":"a","value":""}]`: "one whole JSON object",
		`{"name":"a","value":""}` + "\r" + `{"name":"b","value":""}`: "LF or CRLF",
		`{"name":"a","value":"","expires":"2030-01-01"}`:             "write it as",
		`{"name":"a\udc80","value":""}`:                              `\udc80 is no character`,
		`{"name":"a","value":"\ud83d\ud83d\ude00"}`:                  `\ud83d is no character`,
	} {
		if _, err := parseImportLine([]byte(text)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q gave %v", text, err)
		}
	}
	line, err := parseImportLine([]byte(`{"name":"a","value":"\ud83d\ude00\\ud800\ufffd\\"}`))
	if err != nil || string(line.value) != "😀\\ud800\ufffd\\" {
		t.Errorf("got %+v, %v", line, err)
	}
}
