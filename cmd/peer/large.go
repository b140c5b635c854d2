package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"example.com/kith/api"
	"example.com/kith/api/client"
	"example.com/kith/internal/display"
)

// put stores head. If that is too large for one message, it is only the start of
// the value, whose rest is on standard input.
func (a *app) put(ctx context.Context, peer *client.Client, name string, head []byte, opts []client.Option) (uint64, error) {
	if len(head) <= api.MaxValueBytes {
		return peer.Put(ctx, name, head, opts...)
	}
	size := a.console.inputLeft()
	if size > 0 {
		size += int64(len(head))
	}
	if size > api.MaxLargeValueBytes {
		return 0, api.Errorf(api.ErrInvalid, "the value has %d bytes; the limit is 1 GiB", size)
	}
	// Through a pipe, a signal ends the command even while its input is silent.
	rest, feed := io.Pipe()
	defer rest.Close()
	defer context.AfterFunc(ctx, func() { feed.CloseWithError(api.Errorf(api.ErrUnavailable, "interrupted; nothing is stored")) })()
	go func() {
		_, err := io.Copy(feed, a.console.stdin)
		feed.CloseWithError(err)
	}()
	value, erase := a.console.withProgress(io.MultiReader(bytes.NewReader(head), rest), size)
	defer erase()
	return peer.Upload(ctx, name, value, append(opts, client.Patience(a.flags.timeout))...)
}

// printDownload prints an object as printBytes does, in bounded memory.
func (con *console) printDownload(d *client.Download) (err error) {
	object := client.Object{Version: d.Version, Value: []byte{}, Expires: d.Expires}
	if d.Size <= api.MaxValueBytes {
		if object.Value, err = io.ReadAll(d); err != nil {
			return err
		}
		return con.printBytes(object, object.Value)
	}
	value := io.Reader(d)
	if !isTerminal(con.stdout) {
		var erase func()
		value, erase = con.withProgress(value, d.Size)
		defer erase()
	}
	out := bufio.NewWriterSize(con.stdout, 1<<20)
	switch {
	case con.json:
		err = copyAsJSON(out, object, value)
	case isTerminal(con.stdout):
		err = copyPlain(out, value)
	default:
		_, err = io.Copy(out, value)
	}
	if err != nil {
		return errors.Join(err, errors.New("the output is not the whole value"))
	}
	return out.Flush()
}

// copyAsJSON writes an object whose own value is empty, with value in its place.
func copyAsJSON(out io.Writer, object client.Object, value io.Reader) error {
	const key = `"value":"`
	var doc strings.Builder
	if err := display.WriteJSON(&doc, object); err != nil {
		return err
	}
	before, after, _ := strings.Cut(doc.String(), key)
	fmt.Fprint(out, before, key)
	encoder := base64.NewEncoder(base64.StdEncoding, out)
	if _, err := io.Copy(encoder, value); err != nil {
		return err
	}
	err := encoder.Close()
	fmt.Fprint(out, after)
	return err
}

// copyPlain passes value through plainLines, a whole character at a time.
func copyPlain(out io.Writer, value io.Reader) error {
	chars := bufio.NewReader(value)
	for {
		next, err := chars.Peek(utf8.UTFMax)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		_, size := utf8.DecodeRune(next)
		if size == 0 {
			return nil
		}
		if _, err := io.WriteString(out, plainLines(string(next[:size]))); err != nil {
			return err
		}
		_, _ = chars.Discard(size) // it has been peeked at
	}
}
