package types

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// stored keeps items as a replica does, so that each operation starts from the texts of the pages.
type stored struct {
	pages  []Page
	texts  [][]byte
	sorted bool
}

// run returns the result, and how many pages were read and written.
func (s *stored) run(t *testing.T, op, arg string) (result string, read, written int) {
	l := &Items{Sorted: s.sorted, Load: func(i int) ([]byte, error) { read++; return s.texts[i], nil }}
	for i, p := range s.pages {
		l.Pages = append(l.Pages, &Page{Stored: i, Count: p.Count, Size: p.Size})
	}
	raw, err := Builtins()[op].OnItems.Run(l, []byte(arg))
	if err != nil || !l.Changed {
		return string(raw), read, 0
	}
	next := stored{sorted: l.Sorted}
	for i, p := range l.Pages {
		text := p.Text()
		if p.Stored == Unstored {
			written++
		} else {
			text = s.texts[p.Stored]
		}
		if i > 0 && l.Pages[i-1].Size+p.Size <= PageBytes/2 || p.Count == 0 {
			t.Fatalf("%s left page %d nearly empty", op, i)
		}
		next.pages, next.texts = append(next.pages, *p), append(next.texts, text)
	}
	if *s = next; len(JoinPages(s.texts)) != l.Size() {
		t.Fatalf("after %s the size is %d, not %d", op, len(JoinPages(s.texts)), l.Size())
	}
	return string(raw), read, written
}

func TestPagesBehaveAsOneArray(t *testing.T) {
	t.Parallel()
	for seed := range uint64(6) {
		random, s, model := rand.New(rand.NewPCG(seed, 0)), &stored{}, []string{}
		growing, shrinking := []string{"queue.push", "queue.push", "queue.pop"}, []string{"queue.pop", "queue.peek"}
		if seed%3 > 0 {
			growing, shrinking = []string{"set.add", "set.add", "set.has", "set.remove"}, []string{"set.pop", "set.remove", "set.len"}
		}
		if seed%3 == 2 {
			growing = append(growing, "queue.push", "queue.pop")
		}
		for step := range 400 {
			op := growing[random.IntN(len(growing))]
			if step >= 250 {
				op = shrinking[random.IntN(len(shrinking))]
			}
			n := random.IntN(300)
			item := strconv.Itoa(n) + `"<é,]` + strings.Repeat("x", []int{0, 700, 2000, 0, 700, 9000}[n%6])
			got, _, _ := s.run(t, op, item)
			set := slices.Compact(slices.Sorted(slices.Values(model)))
			at, found := slices.BinarySearch(set, item)
			want := strconv.FormatBool(found)
			switch {
			case op == "queue.push":
				model = append(model, item)
				want = strconv.Itoa(len(model))
			case len(model) == 0 && (op == "queue.pop" || op == "queue.peek" || op == "set.pop"):
				want = ""
			case op == "queue.pop":
				want, model = model[0], model[1:]
			case op == "queue.peek":
				want = model[0]
			case op == "set.len":
				want = strconv.Itoa(len(set))
			case op == "set.pop":
				at = slices.Index(set, got)
				want, model = got, slices.Delete(set, at, at+1) // which panics if it was no item
			case op == "set.add" && !found:
				want, model = "true", slices.Insert(set, at, item)
			case op == "set.add":
				want = "false"
			case op == "set.remove" && found:
				model = slices.Delete(set, at, at+1)
			}
			if got != want {
				t.Fatalf("seed %d, step %d: %s returned %.20q, not %.20q", seed, step, op, got, want)
			}
			if text, _ := marshal(model); string(JoinPages(s.texts)) != string(text) {
				t.Fatalf("seed %d, step %d: %s left the wrong items", seed, step, op)
			}
		}
	}
}

func TestAnOperationTouchesFewPagesOfALongArray(t *testing.T) {
	t.Parallel()
	items := make([]string, 50_000)
	for i := range items {
		items[i] = strconv.Itoa(1_000_000 + i)
	}
	s := &stored{sorted: true}
	for _, p := range paginate(items) {
		s.pages, s.texts = append(s.pages, *p), append(s.texts, p.Text())
	}
	for _, op := range []string{"set.add", "set.has", "set.remove", "set.pop", "set.len", "queue.pop", "queue.peek", "queue.push", "queue.len"} {
		if _, read, written := s.run(t, op, "1025000a"); read > 8 || written > 2 {
			t.Errorf("%s read %d and wrote %d of %d pages", op, read, written, len(s.pages))
		}
	}
}
