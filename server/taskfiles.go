package server

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"slices"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/internal/access"
	"example.com/kith/internal/archive"
)

// maxCheckedInputs bounds one CheckTaskInputs.
const maxCheckedInputs = 1000

var errBadHash = api.Errorf(api.ErrInvalid, "an input is named by the 32 bytes of its archive's SHA-256")

func isBadHash(sum []byte) bool { return len(sum) != sha256.Size }

func (s taskService) CheckTaskInputs(ctx context.Context, req *kithv1.CheckTaskInputsRequest) (*kithv1.CheckTaskInputsResponse, error) {
	if err := api.CheckName("task", req.Task); err != nil {
		return nil, err
	}
	if len(req.Sha256) > maxCheckedInputs {
		return nil, api.Errorf(api.ErrInvalid, "at most 1,000 inputs can be checked at once, not %d", len(req.Sha256))
	}
	if slices.ContainsFunc(req.Sha256, isBadHash) {
		return nil, errBadHash
	}
	missing, err := s.tasks.CheckInputs(ctx, req.Task, req.Sha256)
	return &kithv1.CheckTaskInputsResponse{Missing: missing}, err
}

func (s taskService) UploadTaskInput(ctx context.Context, stream kithv1connect.TaskFileServiceUploadTaskInputServerStream) (*kithv1.UploadTaskInputResponse, error) {
	first, err := stream.Receive()
	switch {
	case err != nil || isBadHash(first.Sha256):
		return nil, errBadHash
	case first.Size > uint64(api.MaxTaskArchiveBytes):
		return nil, api.Errorf(api.ErrInvalid, "the input is larger than the limit of 4 GiB")
	}
	return &kithv1.UploadTaskInputResponse{}, s.tasks.UploadInput(ctx, first.Sha256, int64(first.Size), &inputReader{stream, first.Chunk})
}

type inputReader struct {
	stream kithv1connect.TaskFileServiceUploadTaskInputServerStream
	chunk  []byte
}

func (r *inputReader) Read(p []byte) (int, error) {
	for len(r.chunk) == 0 {
		next, err := r.stream.Receive()
		if errors.Is(err, io.EOF) { // the size and hash tell whether that was all
			return 0, io.EOF
		} else if err != nil {
			return 0, api.Errorf(api.ErrUnavailable, "the input was cut short, and is not stored")
		}
		r.chunk = next.Chunk
	}
	n := copy(p, r.chunk)
	r.chunk = r.chunk[n:]
	return n, nil
}

func (s taskService) DownloadTaskResult(ctx context.Context, req *kithv1.DownloadTaskResultRequest, stream kithv1connect.TaskFileServiceDownloadTaskResultServerStream) error {
	return s.tasks.ReadResult(ctx, req.Id, stream.Send)
}

func (s taskService) RetryTasks(ctx context.Context, req *kithv1.RetryTasksRequest) (*kithv1.RetryTasksResponse, error) {
	return s.tasks.Retry(ctx, req)
}

// checkFilesAndRetries is a part of checkSubmission.
func checkFilesAndRetries(req *kithv1.SubmitTasksRequest) error {
	spec, size := req.Spec, proto.Size(&kithv1.TaskInputs{Inputs: req.Spec.Inputs})*len(req.Each)
	switch {
	case spec.Retries > api.MaxTaskRetries:
		return api.Errorf(api.ErrInvalid, "a task may have at most %d retries, not %d", api.MaxTaskRetries, spec.Retries)
	case spec.Object != "" && (spec.Retries > 0 || spec.WantsResult || len(spec.Inputs)+len(req.EachInputs) > 0):
		return api.Errorf(api.ErrInvalid, "--input, --output and --retries are for commands, and do not go with --object")
	case len(req.EachInputs) > 0 && len(req.EachInputs) != len(req.Each):
		return api.Errorf(api.ErrInvalid, "the batch has %d tasks, but inputs for %d", len(req.Each), len(req.EachInputs))
	}
	err := checkInputs(spec.Inputs)
	for _, own := range req.EachInputs {
		size, err = size+proto.Size(own), cmp.Or(err, checkInputs(slices.Concat(spec.Inputs, own.GetInputs())))
		if err != nil {
			break
		}
	}
	if err == nil && size > api.MaxBatchBytes {
		return api.Errorf(api.ErrInvalid, "the names of the batch's inputs exceed the limit of 16 MiB; send their directory instead")
	}
	return err
}

func checkInputs(inputs []*kithv1.TaskInput) error {
	if len(inputs) > api.MaxTaskInputs {
		return api.Errorf(api.ErrInvalid, "a task may have at most %d inputs, not %d; send their directory instead", api.MaxTaskInputs, len(inputs))
	}
	seen := map[string]bool{}
	for _, input := range inputs {
		switch err := archive.CheckName(input.GetName()); {
		case err != nil:
			return err
		case isBadHash(input.Sha256):
			return errBadHash
		case seen[input.Name]:
			return api.Errorf(api.ErrInvalid, "two inputs of a task are named %q", input.Name)
		}
		seen[input.Name] = true
	}
	return nil
}

func allowCheckInputs(p *permit, req *kithv1.CheckTaskInputsRequest) error {
	if err := p.need(access.Task, "", req.Task); err != nil {
		return err
	}
	return p.pace(lookupCost + len(req.Sha256)/10)
}

// allowUploadInput leaves it to package files to bound what the caller has stored.
func allowUploadInput(p *permit, req *kithv1.UploadTaskInputRequest) error {
	if p.hasAccepted() { // only the first message names a task
		return nil
	}
	if err := p.need(access.Task, "", req.Task); err != nil {
		return err
	}
	return p.pace(lookupCost)
}

// allowRetry charges as for a batch, whose size only package tasks knows.
func allowRetry(p *permit, req any) error {
	if err := allowOwnTasks(p, req); err != nil {
		return err
	}
	return p.pace(fleetCost)
}
