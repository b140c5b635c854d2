package types

import (
	"bytes"
	"strconv"

	"example.com/kith/api"
	"example.com/kith/internal/plaintext"
	"example.com/kith/internal/strictjson"
)

// A counter is stored as a decimal integer, so get and put work on it too.

func counterValue(o Object) (int64, error) {
	state, exists := o.State()
	if !exists {
		return 0, nil
	}
	value, err := parseInteger(state)
	if err != nil {
		return 0, notA("counter", "a 64-bit decimal integer")
	}
	return value, nil
}

func parseInteger(text []byte) (int64, error) {
	return strconv.ParseInt(string(bytes.TrimSpace(plaintext.Bytes(text))), 10, 64)
}

func decimal[N int | int64](n N) []byte { return strconv.AppendInt(nil, int64(n), 10) }

func notA(kind, shape string) error {
	return api.Errorf(api.ErrInvalid, "the object is not a %s: its value is not %s", kind, shape)
}

func counterGet(o Object, _ []byte) ([]byte, error) {
	value, err := counterValue(o)
	return decimal(value), err
}

func counterAdd(o Object, args []byte) ([]byte, error) {
	delta, err := parseInteger(args)
	if err != nil {
		return nil, api.Errorf(api.ErrInvalid, "counter.add takes a 64-bit decimal integer, not %.40q", args)
	}
	return addToCounter(o, delta)
}

func addToCounter(o Object, delta int64) ([]byte, error) {
	value, err := counterValue(o)
	if err != nil {
		return nil, err
	}
	sum := value + delta
	if sum > value != (delta > 0) {
		return nil, api.Errorf(api.ErrInvalid, "adding %d to %d would overflow the counter's 64 bits", delta, value)
	}
	o.SetState(decimal(sum))
	return decimal(sum), nil
}

// counterTransfer moves an amount to another counter, and returns what is left.
func counterTransfer(o Object, args []byte) ([]byte, error) {
	var transfer struct {
		To, Group string
		Amount    int64
	}
	const usage = `counter.transfer takes {"to": NAME, "amount": N} with N above 0, and optionally "group"`
	if err := strictjson.Decode(args, &transfer); err != nil {
		return nil, api.Errorf(api.ErrInvalid, "%s: %v", usage, err)
	}
	if transfer.To == "" || transfer.Amount <= 0 {
		return nil, api.Errorf(api.ErrInvalid, usage)
	}
	value, err := counterValue(o)
	if err != nil {
		return nil, err
	}
	if value < transfer.Amount {
		return nil, api.Errorf(api.ErrCondition, "the counter holds %d, which is less than %d", value, transfer.Amount)
	}
	o.SetState(decimal(value - transfer.Amount))
	if _, err := o.Invoke(transfer.Group, transfer.To, "counter.add", decimal(transfer.Amount)); err != nil {
		return nil, err
	}
	return counterGet(o, nil)
}
