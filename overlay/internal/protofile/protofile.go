// Package protofile keeps one message in a file of the data directory.
package protofile

import (
	"fmt"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/durable"
)

// Write replaces a file so that a power cut leaves the old or the new one.
func Write(dir, name string, m proto.Message) error {
	content, err := proto.Marshal(m)
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(dir, name), content)
}

// Read decodes a file that Write wrote.
func Read(dir, name string, into proto.Message) error {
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
