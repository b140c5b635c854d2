package fragments

import (
	"bytes"
	"fmt"
	"os"
)

// ReadLocal returns a fragment from the directory of a peer that is not running. It changes nothing.
func ReadLocal(dir string, upload, hash []byte) ([]byte, error) {
	path := disk(dir).path(upload, hash)
	data, err := os.ReadFile(path)
	if err == nil && !bytes.Equal(hashOf(data), hash) {
		return nil, fmt.Errorf("%s fails its checksum", path)
	}
	return data, err
}
