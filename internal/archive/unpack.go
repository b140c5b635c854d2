package archive

import (
	"archive/tar"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"example.com/kith/api"
	"example.com/kith/internal/durable"
)

// Unpack creates to, which must not exist, from an archive. It fails with api.ErrInvalid if that is
// malformed or reaches outside, and may then leave a part.
func Unpack(from io.Reader, to string) error { return unpack(from, to, false) }

func unpack(from io.Reader, to string, sync bool) error {
	u := &unpacker{in: tar.NewReader(from), sync: sync}
	h, err := u.next()
	switch {
	case err != nil:
		return err
	case h == nil || h.Name != "." || h.Typeflag != tar.TypeReg && h.Typeflag != tar.TypeDir:
		return invalid(`the archive must begin with a file or directory named "."`)
	case h.Typeflag == tar.TypeReg:
		return u.write(os.OpenFile, to, h)
	}
	if err := os.Mkdir(to, 0o777); err != nil {
		return err
	}
	if u.root, err = os.OpenRoot(to); err != nil {
		return err
	}
	defer u.root.Close()
	for {
		h, err := u.next()
		if h == nil {
			return err
		}
		if err = u.create(h); errors.Is(err, fs.ErrExist) {
			return invalid("the archive has %q twice, or this file system takes it for another name", h.Name)
		} else if err != nil {
			return err
		}
	}
}

type unpacker struct {
	in     *tar.Reader
	root   *os.Root
	sync   bool
	budget budget
	// checked is the directory that checkParents has last accepted.
	checked string
}

// next returns nil at the end.
func (u *unpacker) next() (*tar.Header, error) {
	h, err := u.in.Next()
	if errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, malformed(err)
	}
	if !filepath.IsLocal(h.Name) {
		return nil, invalid("the archive names %.100q, which is outside its directory", h.Name)
	}
	if isSparse(h) {
		return nil, invalid("%.100q in the archive is a sparse file; pack it whole", h.Name)
	}
	h.Name = path.Clean(filepath.ToSlash(h.Name))
	if err := u.budget.spend(h.Name, h.Linkname, max(h.Size, 0)); err != nil {
		return nil, err
	}
	return h, nil
}

// isSparse reports whether an entry has holes, which would take far more room on disk than in the archive.
func isSparse(h *tar.Header) bool {
	for key := range h.PAXRecords {
		if strings.HasPrefix(key, "GNU.sparse.") {
			return true
		}
	}
	return h.Typeflag == tar.TypeGNUSparse
}

// malformed leaves the errors of the source and the disk as they are.
func malformed(err error) error {
	if api.Code(err) == 0 && (errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, tar.ErrHeader) || errors.Is(err, tar.ErrFieldTooLong)) {
		return invalid("the archive is damaged: %v", err)
	}
	return err
}

func (u *unpacker) create(h *tar.Header) error {
	if err := u.checkParents(h.Name); err != nil {
		return err
	}
	switch h.Typeflag {
	case tar.TypeDir:
		return u.root.Mkdir(h.Name, 0o777)
	case tar.TypeReg:
		return u.write(u.root.OpenFile, h.Name, h)
	case tar.TypeSymlink:
		if err := checkLink(h.Name, h.Linkname); err != nil {
			return err
		}
		return u.root.Symlink(filepath.FromSlash(h.Linkname), h.Name)
	}
	return invalid("%q in the archive is not a file, a directory or a symbolic link", h.Name)
}

// checkParents makes sure that an entry is as deep as its name says. Nothing is ever replaced, so that stays true.
func (u *unpacker) checkParents(name string) error {
	for dir := path.Dir(name); dir != "." && dir != u.checked; dir = path.Dir(dir) {
		if info, err := u.root.Lstat(dir); err != nil || !info.IsDir() {
			return invalid("the archive has %q, but no directory %q before it", name, dir)
		}
	}
	u.checked = path.Dir(name)
	return nil
}

func (u *unpacker) write(open func(string, int, fs.FileMode) (*os.File, error), name string, h *tar.Header) error {
	mode := fs.FileMode(0o666)
	if h.Mode&0o111 != 0 {
		mode = 0o777
	}
	file, err := open(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	if _, err = io.Copy(file, u.in); err == nil && u.sync {
		err = durable.SyncData(file)
	}
	if closed := file.Close(); err == nil {
		err = closed
	}
	return malformed(err)
}
