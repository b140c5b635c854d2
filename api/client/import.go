package client

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"example.com/kith/api"
	"example.com/kith/internal/display"
	"example.com/kith/internal/plaintext"
)

// ImportSummary says what Import did, also when it failed.
type ImportSummary struct {
	Imported int `json:"imported"`
	// Expired counts the objects that were left out because their time had passed.
	Expired int `json:"expired"`
}

// Import stores the objects that Export wrote, over any of the same names. It stops at
// the first line that is wrong or cannot be stored, and its error says what was
// applied. It takes InGroup and Patience.
func (c *Client) Import(ctx context.Context, r io.Reader, opts ...Option) (ImportSummary, error) {
	o, err := gather("Import", opts, optInGroup, optPatience)
	if err != nil {
		return ImportSummary{}, err
	}
	im := &importer{client: c, options: o, lineOf: map[string]int{}}
	err = im.importAll(ctx, bufio.NewReaderSize(plaintext.Reader(r), maxLineBytes))
	return im.summary, err
}

type importer struct {
	client *Client
	options
	summary ImportSummary

	// The objects that have been read, and not yet sent.
	puts   Batch
	names  []string
	lineOf map[string]int
	size   int
}

func (im *importer) importAll(ctx context.Context, in *bufio.Reader) error {
	for number := 1; ; number++ {
		line, err := readImportLine(in)
		if errors.Is(err, io.EOF) {
			return im.flush(ctx)
		}
		if err != nil {
			return cmp.Or(im.flush(ctx), im.stoppedAt(number, api.Errorf(api.ErrInvalid, "%w", err)))
		}
		if line != nil {
			if err := im.take(ctx, number, line); err != nil {
				return err
			}
		}
	}
}

func (im *importer) take(ctx context.Context, number int, line *importLine) error {
	// A batch has no order, and a name's later line has to win.
	if line.stream != nil || im.lineOf[line.name] != 0 || len(im.names) == api.MaxTxnObjects || im.size+len(line.value) > batchBytes {
		if err := im.flush(ctx); err != nil {
			return err
		}
	}
	opts := []Option{InGroup(im.group)}
	if left := time.Until(line.expires); left > 0 {
		opts = append(opts, TTL(left))
	} else if !line.expires.IsZero() {
		im.summary.Expired++
		if _, err := io.Copy(io.Discard, line.reader()); err != nil {
			return im.stoppedAt(number, err)
		}
		return nil
	}
	if line.stream != nil || len(line.value) > api.MaxValueBytes {
		if _, err := im.client.Upload(ctx, line.name, line.reader(), append(opts, Patience(im.patience))...); err != nil {
			return im.stoppedAt(number, err)
		}
		im.summary.Imported++
		return nil
	}
	im.puts.Put(line.name, line.value, opts...)
	im.names, im.lineOf[line.name], im.size = append(im.names, line.name), number, im.size+len(line.value)
	return nil
}

func (im *importer) flush(ctx context.Context) error {
	if len(im.names) == 0 {
		return nil
	}
	before, first, last := im.summary.Imported, im.lineOf[im.names[0]], im.lineOf[im.names[len(im.names)-1]]
	results, err := im.client.runPatiently(ctx, &im.puts, im.options)
	failed := first
	for i, result := range results {
		if result.Err == nil {
			im.summary.Imported++
		} else if err == nil {
			failed, err = im.lineOf[im.names[i]], result.Err
		}
	}
	if err != nil && first == last {
		return im.stoppedAt(failed, err)
	} else if err != nil {
		return fmt.Errorf("line %d: %w\nThe lines before %d were applied (%s). Of lines %d to %d, %s went in for certain. Later lines were not applied. It is safe to import the file again",
			failed, err, first, display.Count(before, "object"), first, last, display.Count(im.summary.Imported-before, "object"))
	}
	im.puts, im.names, im.size = Batch{}, im.names[:0], 0
	clear(im.lineOf)
	return nil
}

func (im *importer) stoppedAt(number int, cause error) error {
	this := "This line and later ones were not"
	if errors.Is(cause, api.ErrUnknown) {
		this = "This line may have been, and later ones were not"
	}
	return fmt.Errorf("line %d: %w\nThe lines before it were applied (%s). %s. It is safe to import the file again", number, cause, display.Count(im.summary.Imported, "object"), this)
}
