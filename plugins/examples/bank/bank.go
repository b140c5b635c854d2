package main

import (
	"math"
	"strconv"

	"example.com/kith/plugins/sdk"
)

type account struct {
	Balance int64 `json:"balance"`
}

type transfer struct {
	To     string `json:"to"`
	Group  string `json:"group"`
	Amount int64  `json:"amount"`
}

func init() {
	sdk.Define("bank.balance", func(_ *sdk.Object, a *account, _ struct{}) (int64, error) {
		return a.Balance, nil
	})
	sdk.Define("bank.deposit", func(_ *sdk.Object, a *account, amount int64) (int64, error) {
		if room := math.MaxInt64 - a.Balance; amount <= 0 || amount > room {
			return 0, sdk.Errorf(sdk.ErrInvalid, "the amount must be from 1 to %d", room)
		}
		a.Balance += amount
		return a.Balance, nil
	})
	// The withdrawal and the nested deposit commit together, or not at all.
	sdk.Define("bank.transfer", func(o *sdk.Object, a *account, t transfer) (int64, error) {
		if t.Amount > a.Balance {
			return 0, sdk.Errorf(sdk.ErrCondition, "%s holds %d, which is less than %d", o.Name(), a.Balance, t.Amount)
		}
		a.Balance -= t.Amount
		_, err := o.InvokeIn(t.Group, t.To, "bank.deposit", strconv.FormatInt(t.Amount, 10))
		return a.Balance, err
	})
}
