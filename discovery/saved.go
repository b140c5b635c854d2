package discovery

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"example.com/kith/discovery/locate/locatepb"
	"example.com/kith/internal/durable"
	"example.com/kith/internal/store"
	"example.com/kith/internal/wire"
)

// savedResources is a directory with a file for each resource that was added.
// They are not in the store, since no other peer could give them back after damage to it.
type savedResources string

func (s savedResources) path(name string) string {
	hash := sha256.Sum256([]byte(name))
	return filepath.Join(string(s), hex.EncodeToString(hash[:16]))
}

func (s savedResources) put(spec Spec) error {
	c := spec.Check
	check := &locatepb.Check{
		Tcp: c.TCP, Http: c.HTTP, IntervalNs: int64(c.Interval), TimeoutNs: int64(c.Timeout),
		Headers: c.Headers, HeadersFile: c.HeadersFile, CaFile: c.CAFile, Failures: uint32(c.Failures), Passes: uint32(c.Passes),
	}
	for _, status := range c.Status {
		check.Status = append(check.Status, uint32(status))
	}
	return s.write(&locatepb.Resource{
		Name: spec.Name, Attrs: spec.Attrs, Port: uint32(spec.Port), Address: spec.Address, Udp: spec.UDP, Allow: spec.Allow, Check: check,
	})
}

func specOf(r *locatepb.Resource) Spec {
	c := r.GetCheck()
	check := Check{
		TCP: c.GetTcp(), HTTP: c.GetHttp(), Interval: time.Duration(c.GetIntervalNs()), Timeout: time.Duration(c.GetTimeoutNs()),
		Headers: c.GetHeaders(), HeadersFile: c.GetHeadersFile(), CAFile: c.GetCaFile(), Failures: int(c.GetFailures()), Passes: int(c.GetPasses()),
	}
	for _, status := range c.GetStatus() {
		check.Status = append(check.Status, int(status))
	}
	return Spec{Name: r.GetName(), Attrs: r.GetAttrs(), Port: int(r.GetPort()), Address: r.GetAddress(), UDP: r.GetUdp(), Allow: r.GetAllow(), Check: check}
}

// write stores a record and its checksum.
func (s savedResources) write(r *locatepb.Resource) error {
	if err := durable.MkdirAll(string(s)); err != nil {
		return err
	}
	record := wire.Encode(r)
	sum := sha256.Sum256(record)
	return durable.WriteFile(s.path(r.GetName()), append(record, sum[:]...))
}

func (s savedResources) remove(name string) error { return durable.Remove(s.path(name)) }

// load returns the resources, and the paths of the files that are damaged.
func (s savedResources) load() (specs []Spec, damaged []string, err error) {
	entries, err := os.ReadDir(string(s))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	}
	for _, entry := range entries {
		if strings.Contains(entry.Name(), ".") { // half written, or not Kith's
			continue
		}
		path, r := filepath.Join(string(s), entry.Name()), &locatepb.Resource{}
		raw, err := os.ReadFile(path)
		if err != nil {
			return nil, nil, err
		}
		record := raw[:max(len(raw)-sha256.Size, 0)]
		if sum := sha256.Sum256(record); !bytes.Equal(sum[:], raw[len(record):]) || proto.Unmarshal(record, r) != nil {
			damaged = append(damaged, path)
			continue
		}
		specs = append(specs, specOf(r))
	}
	return specs, damaged, err
}

// takeFrom moves the resources out of a store in which an earlier release has kept them.
func (s savedResources) takeFrom(st *store.Store) error {
	var deletions []store.Op
	var failed error
	err := st.Scan([]byte("resource/"), nil, func(key, value []byte) bool {
		r := &locatepb.Resource{}
		failed = proto.Unmarshal(value, r)
		if failed == nil {
			failed = s.write(r)
		}
		deletions = append(deletions, store.Op{Key: key, Delete: true})
		return failed == nil
	})
	if errors.Is(err, store.ErrDamaged) { // replication replaces such a store
		return nil
	}
	err = errors.Join(err, failed)
	if err == nil && len(deletions) > 0 {
		err = st.Write(deletions...)
	}
	if err != nil {
		return fmt.Errorf("moving them out of the store: %w", err)
	}
	return nil
}
