package objects

import "fmt"

// Describe names, for a person, what a key holds. It returns "" for Kith's own
// records and indexes, which make sense one by one.
func Describe(key string) string {
	if IsLog(key) {
		return "the log of the group's changes"
	}
	key = OwnerOf(key)
	switch name := key[min(len(key), 1):]; key[:len(key)-len(name)] {
	case UserPrefix:
		return fmt.Sprintf("%q", name)
	case SpacePrefix:
		return fmt.Sprintf("the record %q", name)
	case receiptPrefix:
		return fmt.Sprintf("the result of the request %q", name)
	case recordPrefix, markPrefix:
		return fmt.Sprintf("the transaction %x across groups", name)
	}
	return ""
}
