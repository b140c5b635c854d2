package client

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"
	"unicode/utf8"

	"golang.org/x/sync/errgroup"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/internal/archive"
)

// TaskInput is a file or directory that UploadInputs has stored.
type TaskInput struct {
	// Name is its name in $PEER_INPUT.
	Name string `json:"name"`
	// SHA256 is the hash of its archive, in hexadecimal.
	SHA256 string `json:"sha256"`
}

const (
	optEachInputs = "EachInputs"
	optReplace    = "Replace"

	inputsPerCheck  = 1000
	parallelUploads = 8
	// filePatience is that of the peer, which says itself when it gives up.
	filePatience = 30 * time.Second
)

// EachInputs gives each task of ForEach inputs of its own, besides those in the TaskSpec.
func EachInputs(inputs [][]TaskInput) Option {
	return Option{optEachInputs, func(o *options) { o.eachInputs = inputs }}
}

// ReplacedDir is the name under which Replace keeps directories that were in its way.
const ReplacedDir = archive.ReplacedDir

// Replace makes SaveResult leave nothing in the directory but the result. If that holds
// files of other names, it is moved whole into ReplacedDir beside it.
func Replace() Option { return Option{optReplace, func(o *options) { o.replace = true }} }

func (c *Client) taskFiles() kithv1connect.TaskFileServiceClient {
	return kithv1connect.NewTaskFileServiceClient(c.rpc)
}

// localInput is an input on this machine.
type localInput struct {
	TaskInput
	path string
	sum  []byte
	size int64
}

// UploadInputs stores files and directories for the task with the given name, and returns an input
// for each. They stay for a day, and for as long as a task that has them is kept. It sends only what
// the network lacks, and nothing if any is past a limit or holds a link that leads outside it.
func (c *Client) UploadInputs(ctx context.Context, task string, paths ...string) ([]TaskInput, error) {
	var inputs []TaskInput
	var sums [][]byte
	byPath, bySum := map[string]localInput{}, map[string]localInput{}
	for _, path := range paths {
		in, known := byPath[path]
		if !known {
			var err error
			if in, err = measureInput(ctx, path); err != nil {
				return nil, api.Errorf(api.ErrInvalid, "the input %q: %w", path, err)
			}
		}
		if _, known := bySum[string(in.sum)]; !known {
			sums = append(sums, in.sum)
		}
		inputs, byPath[path], bySum[string(in.sum)] = append(inputs, in.TaskInput), in, in
	}
	for part := range slices.Chunk(sums, inputsPerCheck) {
		res, err := read(ctx, c.taskFiles().CheckTaskInputs, &kithv1.CheckTaskInputsRequest{Task: task, Sha256: part})
		if err != nil {
			return nil, err
		}
		uploads, ctx := errgroup.WithContext(ctx)
		uploads.SetLimit(parallelUploads)
		for _, sum := range res.Missing {
			uploads.Go(func() error {
				in := bySum[string(sum)]
				if err := c.uploadInput(ctx, task, in); err != nil {
					return fmt.Errorf("the input %q: %w", in.path, err)
				}
				return nil
			})
		}
		if err := uploads.Wait(); err != nil {
			return nil, err
		}
	}
	return inputs, nil
}

// InputName returns the name that the input at a path has in $PEER_INPUT.
func InputName(path string) (string, error) {
	absolute, err := filepath.Abs(path) // so that "." has a name
	name := filepath.Base(absolute)
	switch {
	case err != nil:
		return "", err
	case path == "":
		return "", api.Errorf(api.ErrInvalid, "its path is empty")
	case !utf8.ValidString(name):
		return "", api.Errorf(api.ErrInvalid, "its name is not UTF-8")
	}
	return name, archive.CheckName(name)
}

func measureInput(ctx context.Context, path string) (in localInput, err error) {
	if in.Name, err = InputName(path); err != nil {
		return in, err
	}
	packed, hash := archive.Reader(path), sha256.New()
	defer packed.Close()
	defer context.AfterFunc(ctx, func() { _ = packed.Close() })()
	if in.size, err = io.Copy(hash, packed); ctx.Err() != nil {
		err = errors.New("interrupted")
	}
	in.path, in.sum = path, hash.Sum(nil)
	in.SHA256 = hex.EncodeToString(in.sum)
	return in, err
}

func (c *Client) uploadInput(ctx context.Context, task string, in localInput) error {
	packed := archive.Reader(in.path)
	defer packed.Close()
	t := newTransfer(ctx, options{patience: filePatience})
	defer t.cancel(nil)
	req := &kithv1.UploadTaskInputRequest{Task: task, Sha256: in.sum, Size: uint64(in.size)}
	var stream kithv1connect.TaskFileServiceUploadTaskInputClientStream
	err := t.step(req, 1, api.ErrUnavailable, func() (err error) {
		stream, err = c.taskFiles().UploadTaskInput(t.ctx)
		return err
	})
	for done := false; err == nil && !done; req = (&kithv1.UploadTaskInputRequest{}) {
		if req.Chunk, err = io.ReadAll(io.LimitReader(packed, uploadChunk)); err != nil {
			return err
		}
		err = t.step(req, midway, api.ErrUnavailable, func() error {
			err := stream.Send(req)
			done = err == nil && len(req.Chunk) < uploadChunk || errors.Is(err, io.EOF) // EOF: the peer has answered early
			if done {
				_, err = stream.CloseAndReceive()
			}
			return err
		})
	}
	return err
}

// SaveResult writes what a task has left in $PEER_OUTPUT to a directory. Nothing shows there before
// all has arrived; files of the same names are then replaced. It fails with api.ErrCondition unless
// the task has succeeded. It takes Replace.
func (c *Client) SaveResult(ctx context.Context, id, dir string, opts ...Option) error {
	o, err := gather("SaveResult", opts, optReplace)
	if err != nil {
		return err
	}
	r := &resultReader{transfer: newTransfer(ctx, options{patience: filePatience})}
	defer r.transfer.cancel(nil)
	req := &kithv1.DownloadTaskResultRequest{Id: id}
	err = r.transfer.step(req, 1, api.ErrUnavailable, func() (err error) {
		r.stream, err = c.taskFiles().DownloadTaskResult(r.transfer.ctx, req)
		return err
	})
	if err != nil {
		return err
	}
	defer r.stream.Close()
	var from io.Reader = r
	if r.left, err = r.receive(); err != nil {
		return err
	} else if r.left == 0 {
		from = archive.Empty()
	}
	if o.replace {
		return archive.Replace(from, dir)
	}
	return archive.Merge(from, dir)
}

type resultReader struct {
	transfer *transfer
	stream   kithv1connect.TaskFileServiceDownloadTaskResultClientStream
	chunk    []byte
	left     int64 // with chunk
}

// receive takes the next chunk, and returns the size that came with it.
func (r *resultReader) receive() (size int64, err error) {
	err = r.transfer.step(&kithv1.DownloadTaskResultRequest{}, midway, api.ErrUnavailable, func() error {
		res, err := r.stream.Receive()
		r.chunk, size = res.GetChunk(), int64(res.GetSize())
		if errors.Is(err, io.EOF) {
			err = errors.New("the result was cut short")
		}
		return err
	})
	return size, err
}

// Read returns io.EOF only after the whole archive.
func (r *resultReader) Read(p []byte) (int, error) {
	for len(r.chunk) == 0 {
		if r.left <= 0 {
			return 0, io.EOF
		}
		if _, err := r.receive(); err != nil {
			return 0, err
		}
	}
	n := copy(p, r.chunk)
	r.chunk, r.left = r.chunk[n:], r.left-int64(n)
	return n, nil
}

func fromInputs(inputs []TaskInput) []*kithv1.TaskInput {
	return convertAll(inputs, func(in TaskInput) *kithv1.TaskInput {
		sum, _ := hex.DecodeString(in.SHA256) // the peer refuses one of the wrong length
		return &kithv1.TaskInput{Name: in.Name, Sha256: sum}
	})
}

func toInput(in *kithv1.TaskInput) TaskInput {
	return TaskInput{in.GetName(), hex.EncodeToString(in.GetSha256())}
}
