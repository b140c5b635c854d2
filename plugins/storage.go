package plugins

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	"example.com/kith/internal/ledger"
	pb "example.com/kith/plugins/pluginpb"
)

// In the ledger a module is a record, and chunks that are each compressed alone:
// so any two uploads of one module can be mixed.
const (
	modulePrefix = ledger.PluginPrefix + "module/" // + hash: a Module
	chunkPrefix  = ledger.PluginPrefix + "chunk/"  // + hash + "/" + index: gzip
	chunkBytes   = 1 << 20
	// keepUnused outlasts the longest computation that can have pinned a module.
	keepUnused = 48 * time.Hour
)

func hashOf(code []byte) string {
	sum := sha256.Sum256(code)
	return hex.EncodeToString(sum[:])
}

func isHash(text string) bool {
	return len(text) == 2*sha256.Size && strings.Trim(text, "0123456789abcdef") == ""
}

func chunkName(hash string, index int) string { return fmt.Sprint(chunkPrefix, hash, "/", index) }

func moduleIn(tx ledger.Tx, hash string) (*pb.Module, error) {
	module := &pb.Module{}
	raw, _, err := tx.Get(modulePrefix + hash)
	return module, cmp.Or(err, proto.Unmarshal(raw, module))
}

// touch keeps a module from being swept for a while. chunks is 0 if it is not known.
func touch(tx ledger.Tx, hash string, chunks int) error {
	module, err := moduleIn(tx, hash)
	module.Chunks, module.Touched = max(module.Chunks, uint32(chunks)), time.Now().UnixMilli()
	return cmp.Or(err, put(tx, modulePrefix+hash, module))
}

// upload writes the record first, so that one that is cut short gets swept.
func (l *Library) upload(ctx context.Context, hash string, code []byte) error {
	chunks := slices.Collect(slices.Chunk(code, chunkBytes))
	if err := l.cfg.Ledger.Update(ctx, func(tx ledger.Tx) error { return touch(tx, hash, len(chunks)) }); err != nil {
		return err
	}
	for i, chunk := range chunks {
		var packed bytes.Buffer
		packer := gzip.NewWriter(&packed)
		_, _ = packer.Write(chunk) // a buffer cannot fail
		_ = packer.Close()
		if err := l.cfg.Ledger.Update(ctx, func(tx ledger.Tx) error { return tx.Put(chunkName(hash, i), packed.Bytes()) }); err != nil {
			return err
		}
	}
	return nil
}

func (l *Library) download(ctx context.Context, hash string, size uint64) ([]byte, error) {
	var code bytes.Buffer
	for i := 0; uint64(i)*chunkBytes < min(size, api.MaxPluginBytes); i++ {
		packed, err := l.cfg.Read(ctx, chunkName(hash, i))
		if err != nil {
			return nil, err
		}
		// What is missing or damaged shows in the hash.
		if unpacker, err := gzip.NewReader(bytes.NewReader(packed)); err == nil {
			_, _ = io.CopyN(&code, unpacker, chunkBytes)
		}
	}
	if hashOf(code.Bytes()) != hash {
		return nil, errors.New("the network's copy of the module is missing or does not match its hash; add the plugin again")
	}
	return code.Bytes(), nil
}

// sweep deletes the modules that no type has used for keepUnused. What it does
// not get to is left for the next time.
func (l *Library) sweep(ctx context.Context) {
	var records []ledger.Record
	err := l.cfg.Ledger.Update(ctx, func(tx ledger.Tx) (err error) {
		records, err = tx.List(modulePrefix)
		return err
	})
	for _, record := range records {
		module := &pb.Module{}
		for more := proto.Unmarshal(record.Value, module) == nil && isOld(module); more && err == nil; {
			err = l.cfg.Ledger.Update(ctx, func(tx ledger.Tx) (err error) {
				more, err = shrink(tx, strings.TrimPrefix(record.Name, modulePrefix))
				return err
			})
		}
	}
	if err != nil {
		l.cfg.Logger.Warn("cannot delete unused modules", "error", err)
	}
}

func isOld(module *pb.Module) bool { return time.Since(time.UnixMilli(module.Touched)) > keepUnused }

// shrink deletes the last chunk of a module that is still old and unused, or
// its record once none is left. All at once could be too large a transaction.
func shrink(tx ledger.Tx, hash string) (more bool, err error) {
	catalogue, err := catalogueIn(tx)
	if err != nil {
		return false, err
	}
	module, err := moduleIn(tx, hash)
	switch {
	case err != nil || uses(catalogue, hash) || !isOld(module):
		return false, err
	case module.Chunks == 0:
		return false, tx.Delete(modulePrefix + hash)
	}
	module.Chunks--
	return true, cmp.Or(tx.Delete(chunkName(hash, int(module.Chunks))), put(tx, modulePrefix+hash, module))
}
