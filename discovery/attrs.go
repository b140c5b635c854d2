package discovery

import (
	"unicode/utf8"

	"example.com/kith/api"
	"example.com/kith/internal/spread"
)

func checkAttrs(attrs map[string]string) error {
	size := 0
	for key, value := range attrs {
		size += len(key) + len(value)
		switch {
		case size > api.MaxAttrsBytes:
			return api.Errorf(api.ErrInvalid, "the attributes exceed the limit of 16 KiB")
		case key == "":
			return api.Errorf(api.ErrInvalid, "an attribute has no name; write it as KEY=VALUE")
		case !utf8.ValidString(key) || !utf8.ValidString(value):
			return api.Errorf(api.ErrInvalid, "the attribute %q is not UTF-8", key)
		}
	}
	if _, ok := spread.ClassOf(attrs); !ok {
		return api.Errorf(api.ErrInvalid, "the attribute %s is %q; choose low, normal or high", spread.ClassAttr, attrs[spread.ClassAttr])
	}
	return nil
}
