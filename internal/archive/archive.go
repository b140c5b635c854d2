// Package archive carries a file or a directory as a tar stream, in which nothing can reach
// outside it. The first entry, ".", is the file or directory itself. Of a file's attributes only
// the execute bit is kept, so equal contents make equal archives.
package archive

import (
	"path"
	"path/filepath"
	"slices"
	"strings"

	"example.com/kith/api"
)

// maxPathBytes bounds an entry's name, and a link's target.
const maxPathBytes = 1024

func invalid(format string, args ...any) error { return api.Errorf(api.ErrInvalid, format, args...) }

// budget counts an archive's entries against the limits.
type budget struct {
	entries int
	bytes   int64
}

func (b *budget) spend(name, target string, size int64) error {
	switch {
	case len(name) > maxPathBytes || len(target) > maxPathBytes:
		return invalid("the path or link %.60q... is longer than the limit of 1 KiB", name)
	case b.entries > api.MaxTaskFiles: // the root does not count
		return invalid("it holds more than the limit of 100,000 files")
	case size > api.MaxTaskFileBytes-b.bytes:
		return invalid("it is larger than the limit of 4 GiB")
	}
	b.entries, b.bytes = b.entries+1, b.bytes+size
	return nil
}

// checkLink accepts a target that climbs no higher than the root, and then only descends.
// After a name, ".." could climb from wherever another link leads. No link may lie on the way to name.
func checkLink(name, target string) error {
	parts := slices.DeleteFunc(strings.Split(filepath.ToSlash(target), "/"), func(part string) bool { return part == "" || part == "." })
	for depth := strings.Count(name, "/"); depth > 0 && len(parts) > 0 && parts[0] == ".."; depth-- {
		parts = parts[1:]
	}
	if target == "" || path.IsAbs(filepath.ToSlash(target)) || filepath.VolumeName(target) != "" || slices.Contains(parts, "..") {
		return invalid("the link %q leads to %q, which may be outside the directory; put a copy in its place", name, target)
	}
	return nil
}

// CheckName refuses what is not the name of a single file.
func CheckName(name string) error {
	if name == "." || len(name) > 255 || strings.ContainsAny(filepath.ToSlash(name), "/\x00") || !filepath.IsLocal(name) {
		return invalid("%.100q cannot be the name of a file", name)
	}
	return nil
}
