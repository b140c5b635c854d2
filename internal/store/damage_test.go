package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Whichever file goes missing, is cut short or is overwritten, the store opens.
// It then has all its keys, or it is set aside.
func TestRuinedFileNeverReadsAsData(t *testing.T) {
	value := func(i int) []byte { return bytes.Repeat([]byte{byte(i)}, 100+i%3*1000) }
	original := filepath.Join(t.TempDir(), "store")
	for half := range 2 { // the first half lands in a table, the second stays in the log
		s := open(t, original)
		for i := half * 10; i < half*10+10; i++ {
			must(t, s.Write(Op{Key: fmt.Append(nil, "k", i), Value: value(i)}))
		}
		if half == 0 {
			must(t, s.Close())
		}
	}
	ruins := map[string]func(path string, raw []byte) error{
		"removed": func(path string, _ []byte) error { return os.Remove(path) },
		"emptied": func(path string, _ []byte) error { return os.Truncate(path, 0) },
		"halved": func(path string, raw []byte) error {
			return os.Truncate(path, int64(len(bytes.TrimRight(raw, "\x00"))/2))
		},
		"zeroed": func(path string, raw []byte) error { return os.WriteFile(path, make([]byte, len(raw)), 0o600) },
		"garbled": func(path string, raw []byte) error {
			return os.WriteFile(path, bytes.Repeat([]byte{0xa5}, len(raw)), 0o600)
		},
	}
	files, err := os.ReadDir(original)
	must(t, err)
	for _, file := range files {
		for how, ruin := range ruins {
			t.Run(file.Name()+" "+how, func(t *testing.T) {
				dir := copyUsedBytes(t, original)
				path := filepath.Join(dir, file.Name())
				raw, err := os.ReadFile(path)
				must(t, errors.Join(err, ruin(path, raw)))
				tables := readTables(t, dir)

				s := open(t, dir)
				must(t, s.Write(put("new", string(value(2)))))
				for i := range 20 {
					got, found, err := s.Get(fmt.Append(nil, "k", i))
					if errors.Is(err, ErrDamaged) {
						must(t, s.Replace(<-s.Damaged()))
					} else if found && !bytes.Equal(got, value(i)) || found == exists(dir+".damaged") {
						t.Fatalf("key %d: found %v, %d bytes, error %v", i, found, len(got), err)
					}
				}
				if strings.HasSuffix(file.Name(), ".sst") && readTables(t, dir+".damaged") != tables {
					t.Error("the tables were not set aside as they were")
				}
			})
		}
	}
}

func readTables(t *testing.T, dir string) (all string) {
	paths, _ := filepath.Glob(filepath.Join(dir, "*.sst"))
	for _, path := range paths {
		raw, err := os.ReadFile(path)
		must(t, err)
		all += string(raw)
	}
	return all
}

// Badger creates a log before it gives it a size, and empties one before it removes it.
func TestEmptyLogsOfACrashAreNotDamage(t *testing.T) {
	original, long := filepath.Join(t.TempDir(), "store"), strings.Repeat("v", 2*valueThreshold)
	must(t, open(t, original).Write(put("short", "v"), put("long", long)))
	for _, logs := range [][]string{{"00009.mem"}, {"00000.mem"}, {"000009.vlog"}, {"00009.mem", "000009.vlog"}} {
		dir := copyUsedBytes(t, original)
		for _, name := range logs {
			must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
		}
		s := open(t, dir)
		for key, want := range map[string]string{"short": "v", "long": long} {
			if got, _, err := s.Get([]byte(key)); err != nil || string(got) != want {
				t.Errorf("beside %q, %s has %d bytes: %v", logs, key, len(got), err)
			}
		}
	}
}

func TestStoreInUseIsNotJudged(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "store")
	must(t, open(t, dir).Close())
	open(t, dir)
	// So it looks to a process that read the manifest just before a compaction.
	tables, _ := filepath.Glob(filepath.Join(dir, "*.sst"))
	must(t, os.Rename(tables[0], tables[0]+".away"))
	if _, err := Open(dir, nil); !errors.Is(err, errInUse) || exists(dir+".damaged") {
		t.Errorf("Open = %v", err)
	}
	must(t, os.Rename(tables[0]+".away", tables[0]))
}
