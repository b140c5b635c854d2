package archive

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
)

// Pack writes the archive of the file or directory at from, which may itself be a link.
// It fails with api.ErrInvalid on what no archive may hold.
func Pack(to io.Writer, from string) error {
	p := &packer{out: tar.NewWriter(to)}
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	p.open = func(string) (*os.File, error) { return os.Open(from) }
	if info.IsDir() {
		if p.root, err = os.OpenRoot(from); err != nil {
			return err
		}
		defer p.root.Close()
		p.open = p.root.Open
	}
	if err := p.add(".", info); err != nil {
		return err
	}
	return p.out.Close()
}

// Reader returns what Pack writes. Close stops the packing.
func Reader(from string) io.ReadCloser {
	r, w := io.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		w.CloseWithError(Pack(w, from))
	}()
	return packing{r, done}
}

type packing struct {
	*io.PipeReader
	done chan struct{}
}

func (p packing) Close() error {
	err := p.PipeReader.Close()
	<-p.done
	return err
}

type packer struct {
	out    *tar.Writer
	root   *os.Root // nil for a single file
	open   func(name string) (*os.File, error)
	budget budget
}

func (p *packer) add(name string, info fs.FileInfo) error {
	switch {
	case info.IsDir():
		return p.addDir(name)
	case info.Mode().IsRegular():
		return p.addFile(name, info)
	case info.Mode()&fs.ModeSymlink != 0:
		return p.addLink(name)
	}
	return invalid("%q is a pipe, socket or device, and only files, directories and links can be sent", info.Name())
}

func (p *packer) begin(h *tar.Header) error {
	if err := p.budget.spend(h.Name, h.Linkname, h.Size); err != nil {
		return err
	}
	return p.out.WriteHeader(h)
}

func (p *packer) addDir(name string) error {
	if err := p.begin(&tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755}); err != nil {
		return err
	}
	dir, err := p.open(name)
	if err != nil {
		return err
	}
	children, err := dir.Readdirnames(0)
	if err = errors.Join(err, dir.Close()); err != nil {
		return err
	}
	slices.Sort(children)
	for _, child := range children {
		child = path.Join(name, child)
		info, err := p.root.Lstat(child)
		if err == nil {
			err = p.add(child, info)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (p *packer) addFile(name string, info fs.FileInfo) error {
	h := &tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644, Size: info.Size()}
	if info.Mode()&0o111 != 0 {
		h.Mode = 0o755
	}
	if err := p.begin(h); err != nil {
		return err
	}
	file, err := p.open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	n, err := io.Copy(p.out, file)
	if errors.Is(err, tar.ErrWriteTooLong) || err == nil && n < h.Size {
		return invalid("%q changed while it was read", info.Name())
	}
	return err
}

func (p *packer) addLink(name string) error {
	target, err := p.root.Readlink(name)
	if err != nil {
		return err
	}
	target = p.relative(name, target)
	if err := checkLink(name, target); err != nil {
		return err
	}
	return p.begin(&tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: filepath.ToSlash(target), Mode: 0o777})
}

// relative rewrites an absolute target within the root, so that it holds wherever that is unpacked.
func (p *packer) relative(name, target string) string {
	root, err := filepath.Abs(p.root.Name())
	if err != nil || !filepath.IsAbs(target) {
		return target
	}
	within, err := filepath.Rel(root, target)
	if err != nil || !filepath.IsLocal(within) {
		return target
	}
	if fromLink, err := filepath.Rel(filepath.Dir(name), within); err == nil {
		return fromLink
	}
	return target
}

// Empty returns the archive of an empty directory.
func Empty() io.Reader {
	var packed bytes.Buffer
	out := tar.NewWriter(&packed)
	_, _ = out.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: ".", Mode: 0o755}), out.Close() // a buffer takes all
	return &packed
}
