package causal

import (
	"testing"
	"time"

	"example.com/kith/api"
)

func TestAWrongClockEndsNoRequestID(t *testing.T) {
	for _, wrongBy := range []time.Duration{-30 * day, 30 * day} {
		now := versionZero.Add(100 * day)
		wrong := newCopy(api.Causal, func() time.Time { return now.Add(wrongBy) })
		right := newCopy(api.Causal, func() time.Time { return now })
		request := func() *change { return &change{name: "k", value: []byte("v"), requestID: "id"} }
		first := must(wrong.write(request()))
		right.pullAll(wrong)
		now = now.Add(23 * time.Hour)
		right = right.restarted()
		if err := right.dropOldReceipts(); err != nil || must(right.write(request())).Version != first.Version {
			t.Errorf("with a clock that is wrong by %v, a repeat wrote again; %v", wrongBy, err)
		}
	}
}

func TestReceiptsAreBoundedOnAPeerThatRestartsDaily(t *testing.T) {
	now := versionZero
	c := newCopy(api.Causal, func() time.Time { return now })
	for range 3 * maxDays {
		must(c.write(&change{name: "k", requestID: now.String()}))
		now = now.Add(day)
		c = c.restarted()
		if err := c.dropOldReceipts(); err != nil {
			t.Fatal(err)
		}
	}
	if days := len(c.restarted().days); days != maxDays {
		t.Errorf("the receipts of %d days are kept", days)
	}
}
