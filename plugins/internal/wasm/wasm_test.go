package wasm

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/wasmtest"
	"example.com/kith/replication/types"
)

// object is one that can neither invoke nor checkpoint.
type object struct {
	types.Object
	ctx   context.Context
	state []byte
}

func (o *object) Name() string             { return "it" }
func (o *object) Context() context.Context { return o.ctx }
func (o *object) State() ([]byte, bool)    { return o.state, o.state != nil }
func (o *object) SetState(value []byte)    { o.state = value }

func readFile(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func configFor(code []byte) Config {
	return Config{Code: code, Limits: Limits{Memory: 32 << 20, Time: time.Minute}, Budget: &Budget{Limit: 1 << 30}, Logger: slog.New(slog.DiscardHandler)}
}

// load also checks that every instance has given its memory back in the end.
func load(t testing.TB, cfg Config) *Module {
	t.Helper()
	m, err := Compile(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		m.Close()
		if cfg.Budget.used.Load() != 0 {
			t.Errorf("%d bytes are still charged", cfg.Budget.used.Load())
		}
	})
	return m
}

// call returns the result, or the error in brackets.
func call(ctx context.Context, m *Module, op, args string) string {
	result, err := m.Call(&object{ctx: ctx}, Operation{Name: op}, []byte(args))
	if err != nil {
		return "[" + err.Error() + "]"
	}
	return string(result)
}

func TestGoGuest(t *testing.T) {
	t.Parallel()
	m, ctx := load(t, configFor(readFile(t, wasmtest.Build(t, "../../testdata/guest")))), t.Context()

	t.Run("nothing passes from one call to the next", func(t *testing.T) {
		draws := map[string]bool{}
		for _, args := range []string{"a secret", "and crash", "another", "more", "and more", "yet more"} {
			if got := call(ctx, m, "test.remember", args); got != "" && args != "and crash" {
				t.Errorf("a call saw %q", got)
			}
			draws[call(ctx, m, "test.draw", "")] = true
		}
		if len(draws) != 6 {
			t.Errorf("random numbers repeat: %v", draws)
		}
	})
	t.Run("it has a clock, and no files or variables", func(t *testing.T) {
		before := time.Now()
		if now, err := time.Parse(time.RFC3339Nano, call(ctx, m, "test.now", "")); err != nil || now.Before(before) || now.After(time.Now()) {
			t.Errorf("its time is %v, %v", now, err)
		}
		for _, path := range []string{t.TempDir(), "testdata"} {
			if got := call(ctx, m, "test.look", path); got != "found: false, variables: 0" {
				t.Errorf("%s: %s", path, got)
			}
		}
	})
	t.Run("what it prints is passed on", func(t *testing.T) {
		var printed strings.Builder
		if value := call(WithOutput(ctx, &printed), m, "test.draw", ""); printed.String() != "drew "+value+" for it\n" {
			t.Errorf("it returned %s, and printed %q", value, printed.String())
		}
	})
	t.Run("a call that is cancelled stops", func(t *testing.T) {
		for _, op := range []string{"test.spin", "test.sleep"} {
			ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
			if got := call(ctx, m, op, ""); !strings.Contains(got, "deadline exceeded") {
				t.Errorf("%s: %s", op, got)
			}
			cancel()
		}
	})
	for op, want := range map[string]string{
		"test.hoard": "limit of 32 MiB of memory", "test.flood": "limit of 64 KiB", "test.crash": "it crashed: panic: on purpose",
	} {
		if got := call(ctx, m, op, ""); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", op, got, want)
		}
	}
}

func TestFaultsAreStoppedWithAReason(t *testing.T) {
	t.Parallel()
	code := readFile(t, "testdata/faults.wasm")
	brief := configFor(code)
	brief.Limits.Time = 100 * time.Millisecond
	patient, hasty := load(t, configFor(code)), load(t, brief)
	for _, c := range []struct {
		module   *Module
		op, want string
	}{
		{hasty, "spin", "its limit of 100ms"},
		{hasty, "branch", "its limit of 100ms"},
		{patient, "grow", "limit of 32 MiB of memory"},
		{patient, "checkpoint", "not described as a job"},
		{patient, "large", "the limit is 4 MiB"},
		{patient, "pointer", "outside its memory"},
		{patient, "trap", "it crashed: wasm error: unreachable"},
	} {
		if got := call(t.Context(), c.module, c.op, ""); !strings.Contains(got, c.want) {
			t.Errorf("%s: got %s, want %s", c.op, got, c.want)
		}
	}
	if _, err := patient.Call(&object{ctx: t.Context()}, Operation{Name: "unknown"}, nil); err == nil || api.Code(err) != 0 {
		t.Errorf("a code outside the ABI gave %v, of kind %d", err, api.Code(err))
	}
	if _, err := patient.Describe(t.Context()); !errors.Is(err, api.ErrInvalid) || !strings.Contains(err.Error(), "outside an operation") {
		t.Errorf("describing gave %v", err)
	}
}

func TestEveryCallFindsTheMemoryThatTheModuleDeclares(t *testing.T) {
	t.Parallel()
	m, want := load(t, configFor(readFile(t, "testdata/faults.wasm"))), make([]byte, 2*pageBytes)
	for at, text := range map[int]string{60: "one", 70: "two", 9000: "three"} {
		copy(want[at:], text)
	}
	for i := range 20 {
		if got := call(t.Context(), m, "dirty", ""); got != string(want[1:]) {
			t.Fatalf("call %d found %.100q", i, strings.ReplaceAll(got, "\x00", ""))
		}
	}
}

func TestAPeerShortOfMemoryAbandonsTheCall(t *testing.T) {
	t.Parallel()
	cfg := configFor(readFile(t, "testdata/faults.wasm"))
	cfg.Budget.Limit = 4 << 20
	if _, err := load(t, cfg).Call(&object{ctx: t.Context()}, Operation{Name: "grow"}, nil); !errors.Is(err, types.ErrAbandoned) {
		t.Errorf("got %v", err)
	}
}

func TestDamagedModulesAreRefused(t *testing.T) {
	t.Parallel()
	code := readFile(t, "testdata/faults.wasm")
	damaged := [][]byte{
		bytes.Replace(code, []byte("kith_call"), []byte("kith_cell"), 1),
		bytes.Replace(code, []byte("memory"), []byte("merory"), 1),
		bytes.Replace(code, []byte("set_state"), []byte("get_state"), 1),
	}
	for size := 0; size < len(code); size += 3 {
		if size == bytes.Index(code, []byte("one"))-8 { // whole but for its data
			continue
		}
		damaged = append(damaged, code[:size])
	}
	for i, code := range damaged {
		m, err := Compile(t.Context(), configFor(code))
		if err == nil {
			_, err = m.Call(&object{ctx: t.Context()}, Operation{Name: "nothing"}, nil)
			m.Close()
		}
		if err == nil {
			t.Errorf("module %d, of %d bytes, ran", i, len(code))
		}
	}
}

// BenchmarkCall shows what a call costs when an instance is waiting for it, and
// when calls follow each other faster than instances can be made.
func BenchmarkCall(b *testing.B) {
	for _, guest := range []struct{ name, path, op, args string }{
		{"go-raw", wasmtest.Build(b, "../../testdata/guest"), "test.echo", "1"},
		{"go-json", wasmtest.Build(b, "../../examples/bank"), "bank.deposit", "1"},
		{"wat", "../../examples/token/token.wasm", "token.draw", ""},
	} {
		m := load(b, configFor(readFile(b, guest.path)))
		once := func(b *testing.B) {
			o := &object{ctx: b.Context(), state: []byte(`{"balance":100}`)}
			if _, err := m.Call(o, Operation{Name: guest.op}, []byte(guest.args)); err != nil {
				b.Error(err)
			}
		}
		b.Run(guest.name+"/ready", func(b *testing.B) {
			once(b)
			var took []time.Duration
			for b.Loop() {
				for len(m.ready) == 0 {
					time.Sleep(100 * time.Microsecond)
				}
				began := time.Now()
				once(b)
				took = append(took, time.Since(began))
			}
			slices.Sort(took)
			b.ReportMetric(0, "ns/op") // it would include the wait
			b.ReportMetric(took[len(took)/2].Seconds()*1e6, "p50-µs")
			b.ReportMetric(took[len(took)*99/100].Seconds()*1e6, "p99-µs")
		})
		b.Run(guest.name+"/sustained", func(b *testing.B) {
			b.ReportAllocs()
			b.RunParallel(func(calls *testing.PB) {
				for calls.Next() {
					once(b)
				}
			})
			b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "calls/s")
		})
	}
}
