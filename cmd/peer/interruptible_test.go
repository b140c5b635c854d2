package main

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"example.com/kith/api"
	"example.com/kith/api/client"
)

func TestAnInterruptionEndsAWriteToAFullPipe(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	full := ioFunc(func([]byte) (int, error) {
		cancel()
		<-t.Context().Done()
		return 0, io.ErrClosedPipe
	})
	if _, err := interruptibleWriter(ctx, full).Write([]byte("x")); !errors.Is(err, api.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
}

func TestAnInterruptedImportIsNoMistakeInItsInput(t *testing.T) {
	for _, before := range []string{"", `{"name":"a","value":""}` + "\n"} {
		ctx, cancel := context.WithCancel(t.Context())
		silent := ioFunc(func([]byte) (int, error) {
			cancel()
			<-t.Context().Done()
			return 0, io.EOF
		})
		peer := client.New(t.TempDir())
		_, err := peer.Import(ctx, interruptible(ctx, io.MultiReader(strings.NewReader(before), silent)))
		if exitCode(err) != 5 || !strings.Contains(err.Error(), "line 1: interrupted") {
			t.Errorf("after %q: exit %d, %v", before, exitCode(err), err)
		}
		_ = peer.Close()
	}
}
