package client

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"example.com/kith/api"
	"example.com/kith/internal/plaintext"
	"example.com/kith/internal/strictjson"
)

// maxLineBytes has room for a value that is not large, with every byte escaped as \uXXXX.
const maxLineBytes = 6*api.MaxValueBytes + 16*api.MaxNameBytes

// importLine is an object to import.
type importLine struct {
	name    string
	expires time.Time
	value   []byte
	// stream takes the place of value in a line that is too long to hold.
	stream io.Reader
}

func (l *importLine) reader() io.Reader {
	if l.stream != nil {
		return l.stream
	}
	return bytes.NewReader(l.value)
}

var valueOpening = regexp.MustCompile(`[{,]\s*"value_base64"\s*:\s*"`)

// readImportLine returns nil for a blank line, and io.EOF after the last.
func readImportLine(in *bufio.Reader) (*importLine, error) {
	text, err := in.ReadSlice('\n')
	switch {
	case errors.Is(err, bufio.ErrBufferFull):
		at := valueOpening.FindIndex(text[:16*api.MaxNameBytes])
		if at == nil {
			return nil, errors.New(`it is longer than 24 MiB, so its last field must be "value_base64"`)
		}
		line, err := parseImportLine(slices.Concat(text[:at[1]], []byte(`"}`)))
		if err == nil {
			line.stream = &base64Value{base64.NewDecoder(base64.StdEncoding, &lastField{in: in, ahead: text[at[1]:]})}
		}
		return line, err
	case err != nil && (len(text) == 0 || !errors.Is(err, io.EOF)):
		return nil, err
	case len(bytes.TrimSpace(text)) == 0:
		return nil, nil
	}
	return parseImportLine(text)
}

func parseImportLine(text []byte) (*importLine, error) {
	var object exportedObject
	if err := strictjson.Decode(text, &object); err != nil {
		return nil, explainLine(text, err)
	}
	if half := loneSurrogate(text); half != nil { // the decoder has put U+FFFD in its place
		return nil, fmt.Errorf(`%s is no character; bytes that are not text go in "value_base64"`, half)
	}
	line := &importLine{name: object.Name, expires: object.Expires}
	switch {
	case (object.Value == nil) == (object.ValueBase64 == nil):
		return nil, errors.New(`it needs either "value" or "value_base64"`)
	case object.Value != nil:
		line.value = []byte(*object.Value)
	default:
		var err error
		if line.value, err = base64.StdEncoding.DecodeString(*object.ValueBase64); err != nil {
			return nil, fmt.Errorf("value_base64: %w", err)
		}
	}
	return line, api.CheckName("object", line.name)
}

func explainLine(text []byte, err error) error {
	if strings.HasPrefix(err.Error(), "parsing time") { // Decode keeps only the text
		return errors.New(`"expires" is not a time; write it as 2030-01-31T12:00:00Z`)
	}
	text = bytes.TrimSpace(plaintext.Bytes(text))
	if !bytes.HasPrefix(text, []byte("{")) || !bytes.HasSuffix(text, []byte("}")) || bytes.ContainsRune(text, '\r') {
		return fmt.Errorf("%w; each line must be one whole JSON object, as `jq -c` writes them, and end in LF or CRLF", err)
	}
	return err
}

// loneSurrogate returns the first escape in valid JSON that is half of a UTF-16 pair.
func loneSurrogate(text []byte) []byte {
	const size = len(`\uXXXX`)
	unit := func(at []byte) rune {
		if len(at) < size || at[0] != '\\' || at[1] != 'u' {
			return 0
		}
		n, _ := strconv.ParseUint(string(at[2:size]), 16, 16)
		return rune(n)
	}
	for at := bytes.IndexByte(text, '\\'); at >= 0; at = bytes.IndexByte(text, '\\') {
		text = text[at:]
		switch first := unit(text); {
		case !utf16.IsSurrogate(first):
			text = text[2:]
		case utf16.DecodeRune(first, unit(text[size:])) == utf8.RuneError:
			return text[:size]
		default:
			text = text[2*size:]
		}
	}
	return nil
}

// base64Value makes a long value's mistakes those of the input.
type base64Value struct{ decoder io.Reader }

func (v *base64Value) Read(p []byte) (int, error) {
	n, err := v.decoder.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // a Reader returns it as it is
		err = asInvalid(fmt.Errorf("value_base64: %w", err))
	}
	return n, err
}

// asInvalid makes an error a mistake in the input, unless it has a kind, as an interruption does.
func asInvalid(err error) error {
	if api.Code(err) != 0 {
		return err
	}
	return api.Errorf(api.ErrInvalid, "%w", err)
}

// lastField reads up to the quote that ends a string. It reports io.EOF only if
// nothing but the closing brace follows on the line.
type lastField struct {
	in *bufio.Reader
	// ahead has been read from in, and not yet passed on.
	ahead []byte
	ended bool // ahead is the end of the line
}

func (f *lastField) Read(p []byte) (int, error) {
	for {
		value, _, closed := bytes.Cut(f.ahead[:min(len(f.ahead), len(p))], []byte(`"`))
		switch {
		case len(value) > 0:
			f.ahead = f.ahead[len(value):]
			return copy(p, value), nil
		case closed:
			return 0, f.end()
		case f.ended:
			return 0, errors.New("the line ends within it")
		}
		var err error
		f.ahead, err = f.in.ReadSlice('\n')
		if f.ended = !errors.Is(err, bufio.ErrBufferFull); f.ended && err != nil && !errors.Is(err, io.EOF) {
			return 0, err
		}
	}
}

func (f *lastField) end() error {
	rest := slices.Clone(f.ahead[1:])
	if !f.ended {
		more, _ := f.in.ReadSlice('\n') // whatever goes wrong shows in what it lacks
		rest = append(rest, more...)
	}
	if string(bytes.TrimSpace(rest)) != "}" {
		return errors.New("in a line this long, it must be the last field")
	}
	f.ahead, f.ended = []byte(`"}`), true
	return io.EOF
}
