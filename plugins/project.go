package plugins

import (
	"embed"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"example.com/kith/api"
	"example.com/kith/replication/types"
)

// The SDK travels in the binary, so that a new project needs no download.
//
//go:embed template sdk/sdk.go sdk/typed.go sdk/host_*.go
var sources embed.FS

// NewProject writes a Go project into a directory that is new or empty, and
// returns the type that it defines, which is named after the directory.
func NewProject(dir string) (kind string, err error) {
	absolute, err := filepath.Abs(dir)
	if err != nil || dir == "" {
		return "", api.Errorf(api.ErrInvalid, "%q is not a directory's name", dir)
	}
	entries, _ := os.ReadDir(dir) // writing reports any other trouble
	if slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() != ".git" }) {
		return "", api.Errorf(api.ErrInvalid, "%s is not empty; name a new directory", dir)
	}
	kind = typeFor(filepath.Base(absolute))
	files := map[string]string{"kith/go.mod": "module example.com/kith\n\ngo 1.24\n"}
	err = fs.WalkDir(sources, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := sources.ReadFile(name)
		if path.Dir(name) == "sdk" {
			files["kith/plugins/"+name] = string(text)
		} else {
			files[strings.TrimSuffix(path.Base(name), ".txt")] = strings.ReplaceAll(string(text), "{{type}}", kind)
		}
		return err
	})
	for name, text := range files {
		to := filepath.Join(dir, filepath.FromSlash(name))
		if err == nil {
			err = os.MkdirAll(filepath.Dir(to), 0o777)
		}
		if err == nil {
			err = os.WriteFile(to, []byte(text), 0o666)
		}
	}
	return kind, err
}

func typeFor(dirName string) string {
	kind := strings.Join(strings.FieldsFunc(strings.Map(unicode.ToLower, dirName), func(r rune) bool { return !inWord(r) }), "-")
	if !isWord(kind) {
		return "tally"
	}
	if definesType(slices.Collect(maps.Keys(types.Builtins())), kind) {
		return "my" + kind
	}
	return kind
}
