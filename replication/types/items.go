package types

import (
	"bytes"
	"encoding/json"
	"slices"
	"sort"
	"unicode/utf8"
)

// PageBytes is about the most that a Page of several items holds.
const PageBytes = 8 << 10

// Items are those of a queue or a set, in pages, so that an operation reads and
// writes only those that it needs. No page is empty. The first error sticks.
type Items struct {
	Pages []*Page
	// Sorted says that the items are known to be in order, without repeats.
	Sorted bool
	// Changed says that an operation has added or removed an item.
	Changed bool
	// Load returns the text of the page that is stored under a number.
	Load func(stored int) ([]byte, error)
	Err  error
}

// Page is a run of items. Its text is a JSON array of them.
type Page struct {
	// Stored is the number that Load takes, or Unstored.
	Stored int
	// Size is the length of the text.
	Count, Size int

	text  []byte
	items []string
}

// Unstored marks a page that is new, or has changed.
const Unstored = -1

func newPage(items []string) *Page {
	text, _ := marshal(items) // strings always encode
	return &Page{Stored: Unstored, Count: len(items), Size: len(text), text: text, items: items}
}

// Text returns the text of an Unstored page.
func (p *Page) Text() []byte { return p.text }

// ParseItems reads an object's value as a queue or a set, which kind says.
func ParseItems(state []byte, exists bool, kind string) (*Items, error) {
	items := []string{}
	// The decoder would replace what is not UTF-8, and the next write keep that.
	if exists && (!utf8.Valid(state) || json.Unmarshal(withoutBOM(state), &items) != nil || items == nil) {
		return nil, notA(kind, "a JSON array of strings")
	}
	return &Items{Pages: paginate(items)}, nil
}

// paginate cuts items into as few pages of even size as hold them.
func paginate(items []string) (pages []*Page) {
	const quotesAndComma = 3
	total := 0
	for _, item := range items {
		total += len(item) + quotesAndComma
	}
	target := total / max((total+PageBytes-1)/PageBytes, 1)
	for len(items) > 0 {
		n, size := 1, len(items[0])+quotesAndComma
		for ; n < len(items) && size < target && len(items[n]) < PageBytes; n++ {
			size += len(items[n]) + quotesAndComma
		}
		pages, items = append(pages, newPage(items[:n:n])), items[n:]
	}
	return pages
}

// JoinPages returns the one JSON array that holds the items of all the texts.
func JoinPages(texts [][]byte) []byte {
	size := len("[]")
	for _, text := range texts {
		size += len(text)
	}
	joined := append(make([]byte, 0, size), '[')
	for _, text := range texts {
		if len(text) <= len("[]") {
			continue
		}
		if len(joined) > 1 {
			joined = append(joined, ',')
		}
		joined = append(joined, text[1:len(text)-1]...)
	}
	return append(joined, ']')
}

// Size returns the length of the items' JSON array.
func (l *Items) Size() int {
	size := 1 // each page brings a bracket or a comma
	for _, p := range l.Pages {
		size += p.Size - 1
	}
	return max(size, len("[]"))
}

// Text returns the items as a JSON array.
func (l *Items) Text() []byte {
	texts := make([][]byte, len(l.Pages))
	for i := range texts {
		texts[i] = l.text(i)
	}
	return JoinPages(texts)
}

func (l *Items) count() (n int) {
	for _, p := range l.Pages {
		n += p.Count
	}
	return n
}

func (l *Items) fail(err error) {
	if l.Err == nil {
		l.Err = err
	}
}

func (l *Items) text(page int) []byte {
	p := l.Pages[page]
	if p.text == nil {
		text, err := l.Load(p.Stored)
		p.text = text
		l.fail(err)
	}
	return p.text
}

// page returns a page's items, which are all empty if it cannot be read.
func (l *Items) page(page int) []string {
	p := l.Pages[page]
	if p.items == nil {
		p.items = make([]string, 0, p.Count)
		l.fail(json.Unmarshal(l.text(page), &p.items))
		p.items = append(p.items, make([]string, max(p.Count-len(p.items), 0))...)
	}
	return p.items
}

// first returns a page's first item, without decoding the others.
func (l *Items) first(page int) (item string) {
	if items := l.Pages[page].items; items != nil {
		return items[0]
	}
	l.fail(json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(l.text(page), []byte("[")))).Decode(&item))
	return item
}

// place is where an item is, or would be.
type place struct{ page, index int }

func (l *Items) nth(n int) place {
	page := 0
	for ; n >= l.Pages[page].Count; page++ {
		n -= l.Pages[page].Count
	}
	return place{page, n}
}

// search needs the items sorted.
func (l *Items) search(item string) (at place, found bool) {
	if len(l.Pages) == 0 {
		return at, false
	}
	at.page = sort.Search(len(l.Pages)-1, func(i int) bool { return l.first(i+1) > item })
	at.index, found = slices.BinarySearch(l.page(at.page), item)
	return at, found
}

// sort makes a set of an array that was put or pushed to. That is no change by itself.
func (l *Items) sort() {
	if l.Sorted {
		return
	}
	items := make([]string, 0, l.count())
	for i := range l.Pages {
		items = append(items, l.page(i)...)
	}
	slices.Sort(items)
	l.Pages, l.Sorted = paginate(slices.Compact(items)), true
}

// push leaves full pages behind it, where insert would halve them.
func (l *Items) push(item string) {
	l.Sorted = false
	if last := len(l.Pages) - 1; last >= 0 && l.Pages[last].Size+len(item)+len(`,""`) <= PageBytes {
		l.insert(place{last, l.Pages[last].Count}, item)
	} else {
		l.insert(place{page: last + 1}, item)
	}
}

func (l *Items) insert(at place, item string) {
	if at.page == len(l.Pages) {
		l.replace(at.page, at.page, []string{item})
	} else {
		l.replace(at.page, at.page+1, slices.Insert(l.page(at.page), at.index, item))
	}
}

func (l *Items) remove(at place) (item string) {
	items := l.page(at.page)
	item = items[at.index]
	l.replace(at.page, at.page+1, slices.Delete(items, at.index, at.index+1))
	return item
}

// replace puts items in the place of some pages. It then merges neighbours that
// are nearly empty, which bounds the number of pages by the size.
func (l *Items) replace(from, to int, items []string) {
	l.Pages, l.Changed = slices.Replace(l.Pages, from, to, paginate(items)...), true
	for i := len(l.Pages) - 2; i >= 0; i-- {
		if l.Pages[i].Size+l.Pages[i+1].Size <= PageBytes/2 {
			l.Pages = slices.Replace(l.Pages, i, i+2, newPage(slices.Concat(l.page(i), l.page(i+1))))
		}
	}
}
