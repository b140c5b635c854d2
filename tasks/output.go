package tasks

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/run"
	pb "example.com/kith/tasks/taskpb"
)

// output is what a run has written. It only grows, so its slices may be shared.
type output struct {
	mu      sync.Mutex
	streams [2][]byte
	grown   run.Signal
}

func (o *output) add(stream int, data []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.streams[stream] = append(o.streams[stream], data...)
	o.grown.Notify()
}

func (o *output) all() [2][]byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.streams
}

func (o *output) writer(stream int) io.Writer { return streamWriter{o, stream} }

type streamWriter struct {
	output *output
	stream int
}

func (w streamWriter) Write(data []byte) (int, error) {
	w.output.add(w.stream, data)
	return len(data), nil
}

// tail returns up to a page of each stream.
func (o *output) tail(ctx context.Context, t *pb.Tail, over <-chan struct{}) (out, errs []byte) {
	grown, streams := o.grown.Next(), o.all()
	if t.Wait && t.Stdout >= uint64(len(streams[stdout])) && t.Stderr >= uint64(len(streams[stderr])) {
		select {
		case <-grown:
		case <-over:
		case <-ctx.Done():
		}
		streams = o.all()
	}
	return pageFrom(streams[stdout], t.Stdout), pageFrom(streams[stderr], t.Stderr)
}

func pageFrom(data []byte, offset uint64) []byte {
	data = data[min(offset, uint64(len(data))):]
	return data[:min(len(data), pageBytes)]
}

// ReadOutput sends the committed output of a task that has ended, and
// otherwise that of its oldest run.
func (s *Service) ReadOutput(ctx context.Context, id string, follow bool, send func(*kithv1.ReadTaskOutputResponse) error) error {
	return s.whileVisible(ctx, id, func(ctx context.Context) error { return s.readOutput(ctx, id, follow, send) })
}

func (s *Service) readOutput(ctx context.Context, id string, follow bool, send func(*kithv1.ReadTaskOutputResponse) error) error {
	r := &reader{store: s.store, peers: s.peers, id: id, follow: follow, send: send}
	for started := false; ; started = true {
		done, err := r.step(ctx)
		if errors.Is(err, api.ErrNotFound) {
			if members, _, _ := s.store.groups.Scan(ctx, key(recordPrefix+r.id+"-"), "", 1); len(members) > 0 {
				return api.Errorf(api.ErrInvalid, "%s is a batch; name one of its tasks, which `peer task status %[1]s` lists", r.id)
			}
		}
		if done && err == nil || err != nil && (!r.follow || !started || !transient(err)) {
			return err
		}
		if err := r.send(&kithv1.ReadTaskOutputResponse{}); err != nil { // a sign of life
			return err
		}
		if err != nil && !run.Sleep(ctx, retryEvery) || ctx.Err() != nil {
			return errStreamOver
		}
	}
}

// reader is one client's position in a task's output.
type reader struct {
	store  store
	peers  *peers
	id     string
	follow bool
	send   func(*kithv1.ReadTaskOutputResponse) error

	token   string // of the run that it reads
	offsets [2]uint64
}

func (r *reader) step(ctx context.Context) (done bool, err error) {
	rec, err := r.store.read(ctx, r.id)
	if err != nil {
		return false, err
	}
	if len(rec.Runs) == 0 {
		done = rec.ended() || !r.follow
		if !done {
			run.Sleep(ctx, retryEvery)
		}
		return done, nil
	}
	run := rec.Runs[0]
	if run.Token != r.token && r.offsets != [2]uint64{} {
		r.offsets = [2]uint64{}
		if err := r.send(&kithv1.ReadTaskOutputResponse{Restart: true}); err != nil {
			return false, err
		}
	}
	r.token = run.Token
	if rec.ended() {
		return true, r.sendStored(ctx, [2]uint64{rec.StdoutBytes, rec.StderrBytes})
	}
	return r.sendLive(ctx, run)
}

func (r *reader) emit(parts [2][]byte) error {
	r.offsets[stdout] += uint64(len(parts[stdout]))
	r.offsets[stderr] += uint64(len(parts[stderr]))
	return r.send(&kithv1.ReadTaskOutputResponse{Stdout: parts[stdout], Stderr: parts[stderr]})
}

func (r *reader) sendStored(ctx context.Context, sizes [2]uint64) error {
	for stream, size := range sizes {
		for r.offsets[stream] < size {
			page, err := r.store.groups.Read(ctx, pageKey(r.id, stream, r.offsets[stream]/pageBytes))
			if err != nil {
				return err
			}
			var parts [2][]byte
			parts[stream] = pageFrom(page.Value, r.offsets[stream]%pageBytes)
			if len(parts[stream]) == 0 {
				return errNoTask(r.id) // it has just expired
			}
			if err := r.emit(parts); err != nil {
				return err
			}
		}
	}
	return nil
}

// sendLive returns when it is time to look at the record again.
func (r *reader) sendLive(ctx context.Context, live *pb.Run) (done bool, err error) {
	for began := time.Now(); time.Since(began) < holdTime; {
		tail := &pb.Tail{Stdout: r.offsets[stdout], Stderr: r.offsets[stderr], Wait: r.follow}
		res, err := r.peers.call(ctx, peer.ID(live.Worker), holdTime+2*answerTime, &pb.Request{Token: live.Token, Body: &pb.Request_Tail{Tail: tail}})
		if err != nil && !r.follow {
			return false, api.Errorf(api.ErrUnavailable, "%s, which runs the task and has its output so far, does not answer; try again, or add --follow", live.WorkerName)
		}
		if err != nil || !res.Running {
			run.Sleep(ctx, retryEvery/5)
			return false, nil
		}
		if err := r.emit([2][]byte{res.Stdout, res.Stderr}); err != nil {
			return false, err
		}
		if !r.follow && max(len(res.Stdout), len(res.Stderr)) < pageBytes {
			return true, nil
		}
	}
	return false, nil
}
