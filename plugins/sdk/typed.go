package sdk

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"
)

// Define defines an operation, named TYPE.OP, on a state that is stored as JSON.
// An object that does not exist has the zero state, and is stored once the state
// changes. Arguments and results are JSON too, except that a string is the text
// itself. If the operation fails, nothing that it did is applied.
func Define[State, Args, Result any](name string, op func(o *Object, state *State, args Args) (Result, error)) {
	define(name, operation{run: typed(op)})
}

// DefineJob is Define for a long operation that calls Object.Checkpoint. It
// starts with the zero progress, or with the progress and the state of its last
// checkpoint. Progress is saved as JSON, so its fields must be exported.
func DefineJob[State, Progress, Args, Result any](name string, op func(o *Object, state *State, progress *Progress, args Args) (Result, error)) {
	define(name, operation{job: true, run: typed(func(o *Object, state *State, args Args) (none Result, err error) {
		var progress Progress
		if saved := read(itemProgress); saved != nil {
			if err := json.Unmarshal(saved, &progress); err != nil {
				return none, fmt.Errorf("the checkpoint cannot be read: %w", err)
			}
		}
		o.progress = func() []byte {
			saved, err := json.Marshal(&progress)
			if err != nil {
				panic(err)
			}
			return saved
		}
		return op(o, state, &progress, args)
	})})
}

func typed[State, Args, Result any](op func(*Object, *State, Args) (Result, error)) func(*Object, []byte) ([]byte, error) {
	// Package json studies a type at its first use. Here that is before the call arrives.
	if zero, err := json.Marshal(new(State)); err == nil {
		_ = json.Unmarshal(zero, new(State))
	}
	return func(o *Object, rawArgs []byte) ([]byte, error) {
		var args Args
		if text, ok := any(&args).(*string); ok {
			*text = string(rawArgs)
		} else if err := decodeArgs(rawArgs, &args); err != nil {
			return nil, Errorf(ErrInvalid, "the arguments do not fit the operation: %v", err)
		}
		var state State
		if err := bind(o, &state); err != nil {
			return nil, err
		}
		result, err := op(o, &state, args)
		if err == nil {
			err = o.save()
		}
		if err != nil {
			return nil, err
		}
		if text, ok := any(result).(string); ok {
			return []byte(text), nil
		}
		return json.Marshal(result)
	}
}

func decodeArgs(raw []byte, into any) error {
	raw = bytes.TrimSpace(bytes.TrimPrefix(raw, []byte("\uFEFF")))
	if len(raw) == 0 {
		return nil
	}
	if !utf8.Valid(raw) { // the decoder would replace such bytes, in an object's name too
		return errors.New("they are not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	if rest := raw[decoder.InputOffset():]; len(rest) > 0 {
		return fmt.Errorf("%.20q follows the JSON value", rest)
	}
	return nil
}

// bind loads the state, and ties it to the object.
func bind[State any](o *Object, state *State) error {
	var unchanged []byte
	o.load = func() (err error) {
		*state = *new(State)
		if stored := o.State(); stored != nil {
			if err := json.Unmarshal(stored, state); err != nil {
				return Errorf(ErrInvalid, "the object %q is not of this type: %v", o.Name(), err)
			}
		}
		unchanged, err = json.Marshal(state)
		return err
	}
	o.save = func() error {
		current, err := json.Marshal(state)
		if err == nil && !bytes.Equal(current, unchanged) {
			o.SetState(current)
			unchanged = current
		}
		return err
	}
	return o.load()
}
