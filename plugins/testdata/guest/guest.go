// Guest is a plugin for tests, which behaves and misbehaves on request.
package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"example.com/kith/plugins/sdk"
)

var (
	remembered string
	hoard      [][]byte
)

func define(name string, op func(o *sdk.Object, args string) (string, error)) {
	sdk.DefineRaw("test."+name, func(o *sdk.Object, args []byte) ([]byte, error) {
		result, err := op(o, string(args))
		return []byte(result), err
	})
}

func init() {
	define("echo", func(_ *sdk.Object, args string) (string, error) { return args, nil })
	define("now", func(*sdk.Object, string) (string, error) { return time.Now().Format(time.RFC3339Nano), nil })
	define("draw", func(o *sdk.Object, _ string) (string, error) {
		value := fmt.Sprint(rand.Uint64())
		fmt.Println("drew", value, "for", o.Name())
		o.SetState([]byte(value))
		return value, nil
	})
	define("remember", func(_ *sdk.Object, args string) (string, error) {
		before := remembered
		remembered = args
		if args == "and crash" {
			panic("as asked")
		}
		return before, nil
	})
	define("look", func(_ *sdk.Object, path string) (string, error) {
		_, err := os.Stat(path)
		return fmt.Sprint("found: ", err == nil, ", variables: ", len(os.Environ())), nil
	})
	define("spin", func(o *sdk.Object, _ string) (string, error) {
		o.SetState([]byte("damage"))
		for {
		}
	})
	define("sleep", func(*sdk.Object, string) (string, error) {
		time.Sleep(time.Hour)
		return "", nil
	})
	define("hoard", func(o *sdk.Object, _ string) (string, error) {
		o.SetState([]byte("damage"))
		for {
			hoard = append(hoard, make([]byte, 8<<20))
		}
	})
	define("flood", func(o *sdk.Object, _ string) (string, error) {
		o.SetState([]byte("damage"))
		for {
			fmt.Println(strings.Repeat("y", 8<<10))
		}
	})
	define("crash", func(o *sdk.Object, _ string) (string, error) {
		o.SetState([]byte("damage"))
		panic("on purpose")
	})
	// The first run never ends, so only a run that resumes can finish.
	sdk.DefineJob("test.steps", func(o *sdk.Object, state *int, done *int, steps int) (string, error) {
		began := *done
		for *done < steps {
			if _, err := o.Invoke(o.Name()+"/steps", "counter.add", "1"); err != nil {
				return "", err
			}
			*state++
			*done++
			o.Checkpoint()
			for began == 0 && *done == steps/2 {
				o.Checkpoint()
				fmt.Println("stalled")
				time.Sleep(100 * time.Millisecond)
			}
		}
		return fmt.Sprint("began at ", began), nil
	})
}

func main() {}
