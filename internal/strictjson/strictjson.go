// Package strictjson reads JSON that people and scripts write, and refuses what
// encoding/json would guess at.
package strictjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"example.com/kith/internal/plaintext"
)

// Decode reads one value. Numbers in an any stay as they were written. Text that
// is not UTF-8, an unknown field and a key given twice are errors.
func Decode(saved []byte, into any) error {
	text := bytes.TrimSpace(plaintext.Bytes(saved))
	if !utf8.Valid(text) {
		return errors.New("it is not UTF-8")
	}
	decoder := newDecoder(text)
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return explain(err)
	}
	if rest := bytes.TrimSpace(text[decoder.InputOffset():]); len(rest) > 0 {
		return fmt.Errorf("%.40q follows the JSON", rest)
	}
	return checkKeys(newDecoder(text))
}

func newDecoder(text []byte) *json.Decoder {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return decoder
}

func explain(err error) error {
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return fmt.Errorf("%s holds a value of the wrong type (%s)", strings.ToLower(wrong.Field), wrong.Value)
	} else if ok {
		return fmt.Errorf("it is of the wrong type (%s)", wrong.Value)
	}
	if errors.Is(err, io.EOF) {
		return errors.New("it is empty")
	}
	return errors.New(strings.TrimPrefix(err.Error(), "json: "))
}

// checkKeys reads one value that is known to be valid.
func checkKeys(tokens *json.Decoder) error {
	opening, _ := tokens.Token()
	if _, nested := opening.(json.Delim); !nested {
		return nil
	}
	seen := map[json.Token]bool{}
	for tokens.More() {
		if opening == json.Delim('{') {
			key, _ := tokens.Token()
			if seen[key] {
				return fmt.Errorf("the key %.80q is given twice", key)
			}
			seen[key] = true
		}
		if err := checkKeys(tokens); err != nil {
			return err
		}
	}
	_, err := tokens.Token() // the closing bracket
	return err
}
