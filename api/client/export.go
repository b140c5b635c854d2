package client

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"example.com/kith/api"
	"example.com/kith/internal/display"
	"example.com/kith/internal/socket"
)

// exportedObject is one line of an export. A long line ends with ValueBase64, so
// that Import knows the rest before it passes the value on.
type exportedObject struct {
	Name        string    `json:"name"`
	Expires     time.Time `json:"expires,omitzero"`
	Value       *string   `json:"value,omitempty"`
	ValueBase64 *string   `json:"value_base64,omitempty"`
}

// batchBytes is about how many bytes of values Export and Import move in one request.
const batchBytes = api.MaxValueBytes

// Export writes the objects whose names begin with prefix to w, one JSON document a
// line, and returns how many it wrote. Each is as it was at some moment during the
// call; for one moment, see Backup. It takes InGroup and Patience.
func (c *Client) Export(ctx context.Context, prefix string, w io.Writer, opts ...Option) (count int, err error) {
	o, err := gather("Export", opts, optInGroup, optPatience)
	if err != nil {
		return 0, err
	}
	e := &exporter{client: c, options: o, out: bufio.NewWriterSize(w, 64<<10)}
	var waiting []ListedObject
	var size int64
	for object, err := range c.walk(ctx, prefix, o) {
		if err == nil && (len(waiting) == api.MaxTxnObjects || size+object.Size > batchBytes) {
			err, waiting, size = e.export(ctx, waiting), waiting[:0], 0
		}
		if err != nil {
			return e.count, err
		}
		waiting, size = append(waiting, object), size+object.Size
	}
	err = e.export(ctx, waiting)
	return e.count, cmp.Or(err, e.out.Flush(), e.foreign.err("`peer backup` saves those too"))
}

type exporter struct {
	client *Client
	options
	out     *bufio.Writer
	count   int
	foreign foreignKeys
}

func (e *exporter) export(ctx context.Context, listed []ListedObject) error {
	var gets Batch
	for _, object := range listed {
		gets.Get(object.Name, InGroup(e.group))
	}
	results, err := e.client.runPatiently(ctx, &gets, e.options)
	for i := 0; err == nil && i < len(results); i++ {
		if got := results[i]; got.Err == nil && got.Version == listed[i].Version {
			err = e.write(listed[i].Name, listed[i].Expires, got.Value)
		} else if !e.foreign.note(listed[i].Name, got.Err) { // it is large, or has changed
			err = e.download(ctx, listed[i].Name)
		}
	}
	return err
}

// runPatiently runs one of a long job's batches, in a time of its own.
func (c *Client) runPatiently(ctx context.Context, b *Batch, o options) ([]BatchResult, error) {
	if len(b.items) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(max(o.patience, 0), defaultPatience)+socket.Allowance(batchBytes))
	defer cancel()
	return c.RunBatch(ctx, b)
}

func (e *exporter) write(name string, expires time.Time, value []byte) error {
	line := exportedObject{Name: name, Expires: expires.UTC()}
	if isText(value) {
		line.Value = new(string(value))
	} else {
		line.ValueBase64 = new(base64.StdEncoding.EncodeToString(value))
	}
	e.count++
	return display.WriteJSON(e.out, line)
}

// isText reports whether a value is fit to be shown, and saved again, as it is.
func isText(value []byte) bool {
	return utf8.Valid(value) && !bytes.ContainsFunc(value, func(r rune) bool {
		return display.IsControl(r) && r != '\n' && r != '\r' && r != '\t'
	})
}

func (e *exporter) download(ctx context.Context, name string) error {
	d, err := e.client.Download(ctx, name, InGroup(e.group), Patience(e.patience))
	if errors.Is(err, api.ErrNotFound) {
		return nil
	} else if err != nil {
		return fmt.Errorf("cannot export %q: %w", name, err)
	}
	defer d.Close()
	if d.Size <= api.MaxValueBytes {
		value, err := io.ReadAll(d)
		if err != nil {
			return fmt.Errorf("cannot export %q: %w", name, err)
		}
		return e.write(name, d.Expires, value)
	}
	var head bytes.Buffer
	_ = display.WriteJSON(&head, exportedObject{Name: name, Expires: d.Expires.UTC(), ValueBase64: new("")}) // a buffer takes all
	const tail = "\"}\n"
	_, _ = e.out.Write(bytes.TrimSuffix(head.Bytes(), []byte(tail))) // a bufio.Writer keeps its error
	encoder := base64.NewEncoder(base64.StdEncoding, e.out)
	if _, err := io.Copy(encoder, d); err != nil {
		return fmt.Errorf("cannot export %q: %w", name, err)
	}
	_ = encoder.Close()
	e.count++
	_, err = e.out.WriteString(tail)
	return err
}
