//go:build unix

package archive

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"example.com/kith/api"
)

// tree describes files: "/" is a directory, "-> TARGET" a link, and a leading "#!" makes a program.
type tree map[string]string

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (files tree) make(t *testing.T) string {
	dir := t.TempDir()
	for name, content := range files {
		path := filepath.Join(dir, name)
		check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		switch target, isLink := strings.CutPrefix(content, "-> "); {
		case isLink:
			check(t, os.Symlink(strings.ReplaceAll(target, "$DIR", dir), path))
		case content == "/":
			check(t, os.MkdirAll(path, 0o700))
		case strings.HasPrefix(content, "#!"):
			check(t, os.WriteFile(path, []byte(content), 0o700))
		default:
			check(t, os.WriteFile(path, []byte(content), 0o600))
		}
	}
	return dir
}

func (files tree) expect(t *testing.T, dir string) {
	t.Helper()
	found := tree{}
	check(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		name, _ := filepath.Rel(dir, path)
		switch target, notLink := os.Readlink(path); {
		case err != nil || name == ".":
		case notLink == nil:
			found[name] = "-> " + target
		case info.IsDir():
			found[name] = "/"
		default:
			content, _ := os.ReadFile(path)
			found[name] = string(content)
			if bytes.HasPrefix(content, []byte("#!")) != (info.Mode()&0o100 != 0) {
				t.Errorf("%s has the mode %v", name, info.Mode())
			}
		}
		return err
	}))
	if !maps.Equal(found, files) {
		t.Errorf("got %q, want %q", found, files)
	}
}

func (files tree) packed(t *testing.T) []byte {
	var packed bytes.Buffer
	check(t, Pack(&packed, files.make(t)))
	return packed.Bytes()
}

func TestWhatIsPackedComesBack(t *testing.T) {
	files := tree{
		"run": "#!/bin/sh", "empty": "", "a": "/", "a/b": "/", "a/b/é \n*": "text", "a/up": "-> ../run", "here": "-> .",
		"dangling": "-> a/nothing", strings.Repeat("n", 200): "long",
	}
	packed, dir := files.packed(t), filepath.Join(t.TempDir(), "copy")
	if !bytes.Equal(packed, files.packed(t)) {
		t.Error("equal contents made different archives")
	}
	check(t, Unpack(bytes.NewReader(packed), dir))
	files.expect(t, dir)

	dir, file := t.TempDir(), Reader(filepath.Join(dir, "a/up"))
	check(t, errors.Join(Unpack(file, filepath.Join(dir, "program")), file.Close()))
	tree{"program": "#!/bin/sh"}.expect(t, dir)

	dir = filepath.Join(dir, "moved")
	check(t, Unpack(bytes.NewReader(tree{"a/latest": "-> $DIR/b/9"}.packed(t)), dir))
	tree{"a": "/", "a/latest": "-> ../b/9"}.expect(t, dir)
}

func TestPackRefusesWhatCannotBeSent(t *testing.T) {
	pipe, huge := t.TempDir(), tree{"huge": ""}.make(t)
	check(t, syscall.Mkfifo(filepath.Join(pipe, "pipe"), 0o600))
	check(t, os.Truncate(filepath.Join(huge, "huge"), api.MaxTaskFileBytes+1))
	for dir, want := range map[string]string{
		tree{"l": "-> /"}.make(t): "outside", tree{"a/l": "-> ../.."}.make(t): "outside",
		tree{"here": "-> .", "l": "-> here/.."}.make(t): "outside", pipe: "pipe", huge: "4 GiB",
	} {
		if err := Pack(io.Discard, dir); !errors.Is(err, api.ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a refusal with %q", err, want)
		}
	}
}

func crafted(t *testing.T, headers ...tar.Header) io.Reader {
	var packed bytes.Buffer
	out := tar.NewWriter(&packed)
	for _, h := range headers {
		check(t, out.WriteHeader(&h))
	}
	return &packed
}

func directory(name string) tar.Header { return tar.Header{Typeflag: tar.TypeDir, Name: name} }
func regular(name string) tar.Header   { return tar.Header{Typeflag: tar.TypeReg, Name: name} }
func link(name, target string) tar.Header {
	return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
}

func TestUnpackRefusesWhatReachesOutside(t *testing.T) {
	root, outside := directory("./"), t.TempDir()
	for i, headers := range [][]tar.Header{
		{}, {regular("x")}, {link(".", "x")}, {root, root},
		{root, regular("../x")}, {root, regular(filepath.Join(outside, "x"))}, {root, regular("a/../../x")},
		{root, link("l", outside)}, {root, link("l", "..")}, {root, link("l", "")},
		{root, link("here", "."), link("here/l", "..")}, {root, link("here", "."), link("l", "here/..")},
		{root, link("l", "x"), regular("l")}, {root, regular("no/parent")},
		{root, regular("x"), {Typeflag: tar.TypeLink, Name: "hard", Linkname: "x"}}, {root, {Typeflag: tar.TypeFifo, Name: "pipe"}},
		{root, {Name: "huge", Size: api.MaxTaskFileBytes + 1}}, {root, {Name: "cut", Size: 1}},
	} {
		if err := Replace(crafted(t, headers...), filepath.Join(outside, "result")); !errors.Is(err, api.ErrInvalid) {
			t.Errorf("archive %d gave %v", i, err)
		}
		tree{}.expect(t, outside)
	}
}

func TestUnpackRefusesSparseFiles(t *testing.T) {
	holes := regular(".")
	// The writer leaves out the records of a sparse file, so they are renamed afterwards.
	holes.PAXRecords = map[string]string{"GNU.spaces.size": "1000000", "GNU.spaces.numblocks": "1", "GNU.spaces.map": "1000000,0"}
	packed, err := io.ReadAll(crafted(t, holes))
	check(t, err)
	dir := t.TempDir()
	err = Unpack(bytes.NewReader(bytes.ReplaceAll(packed, []byte("spaces"), []byte("sparse"))), filepath.Join(dir, "file"))
	if !errors.Is(err, api.ErrInvalid) || !strings.Contains(err.Error(), "sparse") {
		t.Fatalf("got %v", err)
	}
	tree{}.expect(t, dir)
}

func TestNoAcceptedLinkResolvesOutside(t *testing.T) {
	random, links := rand.New(rand.NewPCG(1, 2)), 0
	path := func(parts ...string) string {
		var chosen []string
		for range 1 + random.IntN(3) {
			chosen = append(chosen, parts[random.IntN(len(parts))])
		}
		return strings.Join(chosen, "/")
	}
	for range 300 {
		headers := []tar.Header{directory("."), directory("d"), directory("d/d")}
		for range 4 {
			headers = append(headers, link(strings.Repeat("d/", random.IntN(2))+[]string{"a", "b", "d/a", "a/b"}[random.IntN(4)], path("..", ".", "a", "b", "d")))
		}
		parent, err := filepath.EvalSymlinks(t.TempDir())
		check(t, err)
		dir := filepath.Join(parent, "in")
		_ = Unpack(crafted(t, headers...), dir) // what it has made before a refusal counts too
		check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if resolved, err := filepath.EvalSymlinks(path); err == nil && entry.Type() == fs.ModeSymlink {
				links++
				if !strings.HasPrefix(resolved+"/", dir+"/") {
					t.Errorf("%s leads to %s", path, resolved)
				}
			}
			return err
		}))
	}
	if links < 20 {
		t.Errorf("only %d links were tried", links)
	}
}

func TestAResultAppearsWholeOrNotAtAll(t *testing.T) {
	packed, broken := tree{"a": "new", "sub/b": "new"}.packed(t), errors.New("the stream broke")
	before := tree{"1": "/", "1/a": "old", "1/mine": "old", "1/sub": "/"}
	dir := before.make(t)
	result := filepath.Join(dir, "1")
	for _, deliver := range []func(io.Reader, string) error{Replace, Merge} {
		for cut := 0; cut <= len(packed); cut += 512 {
			if err := deliver(io.MultiReader(bytes.NewReader(packed[:cut]), iotest.ErrReader(broken)), result); !errors.Is(err, broken) {
				t.Errorf("a stream that broke at %d gave %v", cut, err)
			}
			before.expect(t, dir)
		}
	}
	check(t, Merge(bytes.NewReader(packed), result))
	tree{"a": "new", "mine": "old", "sub": "/", "sub/b": "new"}.expect(t, result)

	check(t, os.Remove(filepath.Join(result, "mine")))
	check(t, os.MkdirAll(filepath.Join(dir, ".1.partial", "of-a-killed-process", "a"), 0o700))
	check(t, Replace(bytes.NewReader(packed), result))
	tree{"1": "/", "1/a": "new", "1/sub": "/", "1/sub/b": "new"}.expect(t, dir)
}

func TestReplaceKeepsWhatTheResultDoesNotSupersede(t *testing.T) {
	packed := tree{"a": "new", "sub/b": "new"}.packed(t)
	for _, before := range []tree{
		{"1": "a file"},
		{"1": "/", "1/a": "old", "1/mine": "notes"},
		{"1": "/", "1/sub": "/", "1/sub/mine": "notes"},
		{"1": "/", "1/a": "/", "1/a/mine": "notes"},
		{"1": "/", "1/sub": "a file"},
	} {
		dir := before.make(t)
		check(t, Replace(bytes.NewReader(packed), filepath.Join(dir, "1")))
		tree{"a": "new", "sub": "/", "sub/b": "new"}.expect(t, filepath.Join(dir, "1"))
		kept, _ := filepath.Glob(filepath.Join(dir, ReplacedDir, "1-*"))
		if len(kept) != 1 {
			t.Fatalf("of %v, %v is kept", before, kept)
		}
		check(t, os.Rename(kept[0], filepath.Join(dir, ReplacedDir, "1")))
		before.expect(t, filepath.Join(dir, ReplacedDir))
	}
}

func TestMergeFollowsNoLink(t *testing.T) {
	outside := tree{"a": "private"}.make(t)
	before := tree{"a": "-> " + filepath.Join(outside, "a"), "sub": "-> " + outside}
	dir := before.make(t)
	if err := Merge(bytes.NewReader(tree{"a": "new", "sub/a": "new"}.packed(t)), dir); !errors.Is(err, api.ErrInvalid) {
		t.Errorf("a link in the place of a directory gave %v", err)
	}
	before.expect(t, dir)
	check(t, Merge(bytes.NewReader(tree{"a": "new"}.packed(t)), dir))
	tree{"a": "new", "sub": before["sub"]}.expect(t, dir)
	tree{"a": "private"}.expect(t, outside)
}
