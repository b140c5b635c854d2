package overlay

import (
	"fmt"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/durable"
)

// The overlay's files in the data directory.
const (
	keyFile        = "identity.key"
	membershipFile = "membership"
	memoryFile     = "peers"
)

// writeFile replaces a file so that a power cut leaves the old or the new one.
func writeFile(dir, name string, content []byte) error {
	return durable.WriteFile(filepath.Join(dir, name), content)
}

func writeProto(dir, name string, m proto.Message) error {
	content, err := proto.Marshal(m)
	if err != nil {
		return err
	}
	return writeFile(dir, name, content)
}

func readProto(dir, name string, into proto.Message) error {
	path := filepath.Join(dir, name)
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := proto.Unmarshal(content, into); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}
