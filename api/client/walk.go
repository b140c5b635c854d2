package client

import (
	"context"
	"errors"
	"iter"
	"strings"
	"unicode/utf8"

	"example.com/kith/api"
	"example.com/kith/internal/display"
)

// walk is List for a long job, which needs no single moment. When an ordered group
// compacts the list's revision, as the job's own deletions can make it do, it goes on
// at the present one.
func (c *Client) walk(ctx context.Context, prefix string, o options) iter.Seq2[ListedObject, error] {
	return func(yield func(ListedObject, error) bool) {
		for last, resume := "", true; resume; {
			began := last
			resume = false
			for object, err := range c.List(ctx, prefix, InGroup(o.group), After(began), Patience(o.patience)) {
				if resume = errors.Is(err, api.ErrNotFound) && last != began; resume {
					break
				}
				if !yield(object, err) || err != nil {
					return
				}
				if !mayBeForeign(object.Name) {
					last = object.Name
				}
			}
		}
	}
}

// mayBeForeign reports whether a listed name may stand for a key that only the etcd API
// can reach: a long one, or one whose bytes the list had to replace.
func mayBeForeign(name string) bool {
	return len(name) > api.MaxNameBytes || strings.ContainsRune(name, utf8.RuneError)
}

// foreignKeys counts the keys that a walk has listed, and that no request could reach.
type foreignKeys struct {
	first string
	count int
}

// note reports whether a request for a listed name has failed because it is such a key.
func (f *foreignKeys) note(name string, err error) bool {
	foreign := mayBeForeign(name) && (errors.Is(err, api.ErrNotFound) || errors.Is(err, api.ErrInvalid))
	if foreign {
		if f.count++; f.count == 1 {
			f.first = name
		}
	}
	return foreign
}

func (f *foreignKeys) err(advice string) error {
	if f.count == 0 {
		return nil
	}
	return api.Errorf(api.ErrInvalid, "it left out %s that only the etcd API can name, for not being UTF-8 of up to 1 KiB, such as %.80q; %s",
		display.Count(f.count, "key"), f.first, advice)
}
