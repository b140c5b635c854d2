package backup

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"hash"
	"io"

	"google.golang.org/protobuf/encoding/protodelim"
	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/consensus/commit"
	pb "example.com/kith/replication/replica/replicapb"
)

const (
	backupMagic = "kith backup\n"
	// Only an ordered group's backup has the later format, which the first release refuses.
	firstFormat, backupFormat = 1, 2
)

// backupWriter writes a backup file. Its errors show at finish, if not before.
type backupWriter struct {
	out *bufio.Writer
	sum hash.Hash
}

func newBackupWriter(w io.Writer, header *pb.BackupHeader, ordered bool) *backupWriter {
	b := &backupWriter{bufio.NewWriterSize(w, backupChunkBytes), sha256.New()}
	header.Format = firstFormat
	if ordered {
		header.Format = backupFormat
	}
	_, _ = io.WriteString(io.MultiWriter(b.sum, b.out), backupMagic)
	_ = b.write(header)
	return b
}

func (b *backupWriter) write(m proto.Message) error {
	_, err := protodelim.MarshalTo(io.MultiWriter(b.sum, b.out), m)
	return err
}

func (b *backupWriter) add(key string, value []byte) error {
	return b.write(&pb.BackupItem{Key: []byte(key), Value: value})
}

func (b *backupWriter) finish() error {
	return errors.Join(b.write(&pb.BackupItem{Sha256: b.sum.Sum(nil)}), b.out.Flush())
}

// backupReader reads a backup file, and hashes exactly what it has consumed.
type backupReader struct {
	in     *bufio.Reader
	sum    hash.Hash
	failed error // of the source, as opposed to the file
	header *pb.BackupHeader
}

func newBackupReader(r io.Reader) (*backupReader, error) {
	b := &backupReader{in: bufio.NewReader(r), sum: sha256.New(), header: &pb.BackupHeader{}}
	magic := make([]byte, len(backupMagic))
	_, _ = io.ReadFull(b, magic)
	if b.failed == nil && string(magic) != backupMagic {
		return nil, api.Errorf(api.ErrInvalid, "this is not a file that `peer backup` wrote")
	}
	if err := b.read(b.header); err != nil {
		return nil, err
	}
	if b.header.Format > backupFormat {
		return nil, api.Errorf(api.ErrInvalid, "the backup has format %d, and this release reads up to %d; run a newer peer", b.header.Format, backupFormat)
	}
	return b, nil
}

func (b *backupReader) Read(p []byte) (int, error) {
	n, err := b.in.Read(p)
	b.sum.Write(p[:n])
	if err != nil && !errors.Is(err, io.EOF) {
		b.failed = err
	}
	return n, err
}

func (b *backupReader) ReadByte() (byte, error) {
	var one [1]byte
	_, err := io.ReadFull(b, one[:])
	return one[0], err
}

func (b *backupReader) read(m proto.Message) error {
	err := protodelim.UnmarshalOptions{MaxSize: commit.MaxWriteBytes}.UnmarshalFrom(b, m)
	switch {
	case b.failed != nil:
		return b.failed
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errBadBackup("it ends too soon")
	case err != nil:
		return errBadBackup("it cannot be parsed")
	}
	return nil
}

// each visits the items. They can be trusted only if it returns nil.
func (b *backupReader) each(visit func(*pb.BackupItem) error) error {
	for {
		sum, item := b.sum.Sum(nil), &pb.BackupItem{}
		if err := b.read(item); err != nil {
			return err
		}
		// The commit protocol keeps the keys that begin with these bytes to itself.
		if len(item.Key) > commit.MaxKeyBytes || len(item.Key) > 0 && (item.Key[0] == 0 || item.Key[0] == 0xff) {
			return errBadBackup("it cannot be parsed")
		}
		if len(item.Key) > 0 {
			if err := visit(item); err != nil {
				return err
			}
			continue
		}
		if _, err := b.ReadByte(); err == nil || !bytes.Equal(item.Sha256, sum) {
			return errBadBackup("its checksum does not match")
		}
		return b.failed
	}
}

func errBadBackup(why string) error {
	return api.Errorf(api.ErrInvalid, "the backup is damaged: %s; nothing was restored", why)
}
