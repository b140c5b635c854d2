package external

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
)

var streamNames = [2]string{stdout: "stdout", stderr: "stderr"}

// streamFiles reads the files to which Slurm appends a job's streams. Each begins with
// the start mark until the job empties it, as `echo >/dev/stdout` does and would not to a pipe.
type streamFiles struct {
	*submission
	offsets [2]int64
	emptied [2]bool
}

func (slurm) output(s *submission) outputReader { return &streamFiles{submission: s} }

func errEmptied(stream int) error {
	return fmt.Errorf("%w: the job has emptied its %s, which is a file in Slurm; write to it with >&%d, not >/dev/%[2]s", errCut, streamNames[stream], stream+1)
}

// read lets a job succeed that has lost only messages, since the warning stands in their place.
func (f *streamFiles) read(_ context.Context, ended bool) error {
	if err := errors.Join(f.readStream(stdout), f.readStream(stderr)); err != nil || !ended || !f.emptied[stdout] {
		return err
	}
	return errEmptied(stdout)
}

// readStream opens the file anew each time, which is when NFS looks for changes.
func (f *streamFiles) readStream(stream int) error {
	file, err := os.OpenInRoot(f.dir, streamNames[stream])
	if err != nil {
		return err
	}
	defer file.Close()
	mark := startMark(f.name) + "\n"
	head, err := io.ReadAll(io.LimitReader(file, int64(len(mark))))
	if err != nil {
		return err
	}
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	offset := &f.offsets[stream]
	if size < *offset || string(head) != mark && !f.emptied[stream] {
		*offset, f.emptied[stream] = 0, true
		if err := f.outputs.warn(errEmptied(stream)); err != nil {
			return err
		}
	}
	if string(head) == mark {
		*offset = max(*offset, int64(len(mark)))
	}
	_, err = io.Copy(writerFunc(func(data []byte) (int, error) {
		*offset += int64(len(data))
		return len(data), f.outputs.write(stream, data)
	}), io.NewSectionReader(file, *offset, size-*offset))
	return err
}
