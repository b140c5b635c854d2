package integration

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	var (
		code        = regexp.MustCompile("(?ms)^```.*?^```")
		link        = regexp.MustCompile(`\]\(([^):\s]+)\)`)
		heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
		punctuation = regexp.MustCompile(`[^\w -]`)
	)
	pages := []string{"../README.md", "../CHANGELOG.md"}
	noErrors(t, filepath.WalkDir("../docs", func(path string, _ fs.DirEntry, err error) error {
		if filepath.Ext(path) == ".md" {
			pages = append(pages, path)
		}
		return err
	}))
	texts, anchors := map[string]string{}, map[string]bool{}
	for _, page := range pages {
		text, err := os.ReadFile(page)
		noErrors(t, err)
		texts[page] = code.ReplaceAllString(string(text), "")
		for _, found := range heading.FindAllStringSubmatch(texts[page], -1) {
			anchors[filepath.Clean(page)+"#"+strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-")] = true
		}
	}
	for page, text := range texts {
		for _, found := range link.FindAllStringSubmatch(text, -1) {
			file, anchor, _ := strings.Cut(found[1], "#")
			target := filepath.Clean(page)
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !anchors[target+"#"+anchor] {
				t.Errorf("%s links to %s, which is not there", page, found[1])
			}
		}
	}
}
