package client

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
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
	waiting []*importLine
	lineOf  map[string]int
	size    int
}

func (im *importer) importAll(ctx context.Context, in *bufio.Reader) error {
	for number := 1; ; number++ {
		line, err := readImportLine(in)
		if errors.Is(err, io.EOF) {
			return im.flush(ctx)
		}
		if err != nil {
			return cmp.Or(im.flush(ctx), im.stoppedAt(number, asInvalid(err)))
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
	if line.stream != nil || im.lineOf[line.name] != 0 || len(im.waiting) == api.MaxTxnObjects || im.size+len(line.value) > batchBytes {
		if err := im.flush(ctx); err != nil {
			return err
		}
	}
	if !line.expires.IsZero() && time.Until(line.expires) <= 0 {
		im.summary.Expired++
		if _, err := io.Copy(io.Discard, line.reader()); err != nil {
			return im.stoppedAt(number, err)
		}
		return nil
	}
	if line.stream != nil || len(line.value) > api.MaxValueBytes {
		if _, err := im.client.Upload(ctx, line.name, line.reader(), append(im.optionsFor(line), Patience(im.patience))...); err != nil {
			return im.stoppedAt(number, err)
		}
		im.summary.Imported++
		return nil
	}
	im.waiting, im.lineOf[line.name], im.size = append(im.waiting, line), number, im.size+len(line.value)
	return nil
}

// optionsFor is called when an object is sent, which may be long after it was read.
func (im *importer) optionsFor(line *importLine) []Option {
	if line.expires.IsZero() {
		return []Option{InGroup(im.group)}
	}
	return []Option{InGroup(im.group), TTL(max(time.Until(line.expires), time.Millisecond))}
}

// maxNamedLines bounds the failed lines that an error lists.
const maxNamedLines = 20

func (im *importer) flush(ctx context.Context) error {
	if len(im.waiting) == 0 {
		return nil
	}
	numberOf := func(i int) int { return im.lineOf[im.waiting[i].name] }
	before, first, last := im.summary.Imported, numberOf(0), numberOf(len(im.waiting)-1)
	if ctx.Err() != nil {
		return im.stoppedAt(first, api.Errorf(api.ErrUnavailable, "interrupted, or out of time: %w", ctx.Err()))
	}
	var puts Batch
	for _, line := range im.waiting {
		puts.Put(line.name, line.value, im.optionsFor(line)...)
	}
	results, err := im.client.runPatiently(ctx, &puts, im.options)
	var failed []int
	for i, result := range results {
		if result.Err == nil {
			im.summary.Imported++
		} else {
			failed, err = append(failed, numberOf(i)), cmp.Or(err, result.Err)
		}
	}
	switch stored := im.summary.Imported - before; {
	case err == nil:
	case first == last:
		return im.stoppedAt(first, err)
	case stored > 0 && len(failed) <= maxNamedLines:
		return fmt.Errorf("line %d: %w\nThe lines up to %d were applied (%s), except perhaps for these: %s. Later lines were not applied. It is safe to import the file again",
			failed[0], err, last, display.Count(im.summary.Imported, "object"), strings.Trim(fmt.Sprint(failed), "[]"))
	default:
		firstFailed, earlier := first, ""
		if len(failed) > 0 {
			firstFailed = failed[0]
		}
		if first > 1 {
			earlier = fmt.Sprintf("The lines before %d were applied (%s). ", first, display.Count(before, "object"))
		}
		return fmt.Errorf("line %d: %w\n%sOf lines %d to %d, %s went in for certain. Later lines were not applied. It is safe to import the file again",
			firstFailed, err, earlier, first, last, display.Count(stored, "object"))
	}
	im.waiting, im.size = nil, 0
	clear(im.lineOf)
	return nil
}

func (im *importer) stoppedAt(number int, cause error) error {
	if number == 1 && !errors.Is(cause, api.ErrUnknown) {
		return fmt.Errorf("line 1: %w\nNothing was applied", cause)
	}
	this := "This line and later ones were not"
	if errors.Is(cause, api.ErrUnknown) {
		this = "This line may have been, and later ones were not"
	}
	return fmt.Errorf("line %d: %w\nThe lines before it were applied (%s). %s. It is safe to import the file again", number, cause, display.Count(im.summary.Imported, "object"), this)
}
