package guesses

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestWrongGuessesAreLimitedBySourceAndInAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := New()
		wrong := func(remote func(int) string) (admitted int) {
			for i := range 1000 {
				if l.Admit(remote(i), false) {
					admitted++
				}
			}
			return admitted
		}
		const regular, guesser = "192.0.2.1:1", "[2001:db8::1]:1"
		l.Admit(regular, true)
		if n := wrong(func(i int) string { return fmt.Sprintf("[2001:db8::%x]:%d", i, i+1) }); n != burst || l.Admit(guesser, true) {
			t.Errorf("one network made %d guesses, or learned of a right one after them", n)
		}
		if n := wrong(func(i int) string { return fmt.Sprintf("10.0.%d.%d:1", i/256, i%256) }); n != shared*burst-burst {
			t.Errorf("many addresses made %d guesses", n)
		}
		if !l.Admit(regular, true) {
			t.Error("the guessers have locked out one who knows the password")
		}
		time.Sleep(time.Second)
		if !l.Admit(guesser, true) {
			t.Error("a second later there is no further try")
		}
	})
}
