package types

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"unicode/utf8"

	"example.com/kith/api"
	"example.com/kith/internal/strictjson"
)

// jsonMerge applies a JSON merge patch (RFC 7386), and returns the document.
func jsonMerge(o Object, args []byte) ([]byte, error) {
	var patch any
	if err := strictjson.Decode(args, &patch); err != nil {
		return nil, api.Errorf(api.ErrInvalid, "json.merge takes a JSON merge patch: %v", err)
	}
	document, err := loadDocument(o)
	if err != nil {
		return nil, err
	}
	state, err := marshal(mergePatch(document, patch))
	o.SetState(state)
	return state, err
}

func jsonGet(o Object, _ []byte) ([]byte, error) {
	document, err := loadDocument(o)
	if err != nil {
		return nil, err
	}
	return marshal(document)
}

func loadDocument(o Object) (any, error) {
	state, exists := o.State()
	if !exists {
		return map[string]any{}, nil
	}
	document, err := unmarshal(state)
	if err != nil {
		return nil, notA("JSON document", "valid JSON")
	}
	return document, nil
}

func mergePatch(target, patch any) any {
	changes, isObject := patch.(map[string]any)
	if !isObject {
		return patch
	}
	fields, isObject := target.(map[string]any)
	if !isObject {
		fields = map[string]any{}
	}
	for name, change := range changes {
		if change == nil {
			delete(fields, name)
		} else {
			fields[name] = mergePatch(fields[name], change)
		}
	}
	return fields
}

func withoutBOM(text []byte) []byte { return bytes.TrimPrefix(text, []byte("\uFEFF")) }

// unmarshal reads a stored document. It keeps numbers as they were written, however long.
func unmarshal(text []byte) (value any, err error) {
	if !utf8.Valid(text) {
		return nil, errors.New("it is not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(withoutBOM(text)))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return nil, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("more text follows the value")
	}
	return value, nil
}

// marshal leaves <, > and & as they are.
func marshal(value any) ([]byte, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSpace(text.Bytes()), err
}
