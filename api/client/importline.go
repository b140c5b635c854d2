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
	"time"

	"example.com/kith/api"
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
		return nil, err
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
