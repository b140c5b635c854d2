package types

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strconv"
	"unicode/utf8"

	"example.com/kith/api"
)

// A queue and a set are stored as JSON arrays of strings; a set's is sorted.

func loadItems(o Object, kind string) ([]string, error) {
	items := []string{}
	// The decoder would replace what is not UTF-8, and the next write keep that.
	if state, exists := o.State(); exists && (!utf8.Valid(state) || json.Unmarshal(withoutBOM(state), &items) != nil || items == nil) {
		return nil, notA(kind, "a JSON array of strings")
	}
	return items, nil
}

func storeItems(o Object, items []string) error {
	state, err := marshal(items)
	o.SetState(state)
	return err
}

func checkItem(item []byte) error {
	if !utf8.Valid(item) {
		return api.Errorf(api.ErrInvalid, "an item must be UTF-8 text; encode binary data first, with base64 for example")
	}
	return nil
}

// queuePush appends an item, and returns the new length.
func queuePush(o Object, item []byte) ([]byte, error) {
	if err := checkItem(item); err != nil {
		return nil, err
	}
	items, err := loadItems(o, "queue")
	if err != nil {
		return nil, err
	}
	return decimal(len(items) + 1), storeItems(o, append(items, string(item)))
}

func nonEmptyQueue(o Object) ([]string, error) {
	items, err := loadItems(o, "queue")
	if err == nil && len(items) == 0 {
		err = api.Errorf(api.ErrNotFound, "the queue is empty")
	}
	return items, err
}

func queuePop(o Object, _ []byte) ([]byte, error) {
	items, err := nonEmptyQueue(o)
	if err != nil {
		return nil, err
	}
	return []byte(items[0]), storeItems(o, items[1:])
}

func queuePeek(o Object, _ []byte) ([]byte, error) {
	items, err := nonEmptyQueue(o)
	if err != nil {
		return nil, err
	}
	return []byte(items[0]), nil
}

func queueLen(o Object, _ []byte) ([]byte, error) {
	items, err := loadItems(o, "queue")
	return decimal(len(items)), err
}

// loadSet also takes an array that was put unsorted, or with repeats.
func loadSet(o Object) ([]string, error) {
	items, err := loadItems(o, "set")
	slices.Sort(items)
	return slices.Compact(items), err
}

// searchSet returns the set, and where the item is or would be.
func searchSet(o Object, item []byte) (items []string, at int, found bool, err error) {
	if err = checkItem(item); err == nil {
		items, err = loadSet(o)
	}
	at, found = slices.BinarySearch(items, string(item))
	return items, at, found, err
}

// setAdd returns whether the item is new.
func setAdd(o Object, item []byte) ([]byte, error) {
	items, at, found, err := searchSet(o, item)
	if err == nil && !found {
		err = storeItems(o, slices.Insert(items, at, string(item)))
	}
	return strconv.AppendBool(nil, !found), err
}

// setRemove returns whether the item was there.
func setRemove(o Object, item []byte) ([]byte, error) {
	items, at, found, err := searchSet(o, item)
	if err == nil && found {
		err = storeItems(o, slices.Delete(items, at, at+1))
	}
	return strconv.AppendBool(nil, found), err
}

// setPop removes a random item and returns it.
func setPop(o Object, _ []byte) ([]byte, error) {
	items, err := loadSet(o)
	if err != nil {
		return nil, err
	}
	if len(items) == 0 {
		return nil, api.Errorf(api.ErrNotFound, "the set is empty")
	}
	at := rand.IntN(len(items))
	item := []byte(items[at])
	return item, storeItems(o, slices.Delete(items, at, at+1))
}

func setHas(o Object, item []byte) ([]byte, error) {
	_, _, found, err := searchSet(o, item)
	return strconv.AppendBool(nil, found), err
}

func setList(o Object, _ []byte) ([]byte, error) {
	items, err := loadSet(o)
	if err != nil {
		return nil, err
	}
	return marshal(items)
}

func setLen(o Object, _ []byte) ([]byte, error) {
	items, err := loadSet(o)
	return decimal(len(items)), err
}
