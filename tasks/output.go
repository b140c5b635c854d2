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
	"example.com/kith/replication"
	pb "example.com/kith/tasks/taskpb"
)

// output is what a run has written. Its bytes never change, so its slices may be shared.
type output struct {
	mu      sync.Mutex
	streams [2][]byte
	// limit, unless 0, is how much of the end of each stream is held. dropped counts the rest.
	limit   int
	dropped [2]uint64
	grown   run.Signal
}

func (o *output) keepLast(limit int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.limit = limit
}

func (o *output) add(stream int, data []byte) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.streams[stream] = append(o.streams[stream], data...)
	if excess := len(o.streams[stream]) - o.limit; o.limit > 0 && excess > 0 {
		o.streams[stream] = o.streams[stream][excess:] // a later append moves it, and frees the rest
		o.dropped[stream] += uint64(excess)
	}
	o.grown.Notify()
}

func (o *output) all() [2][]byte {
	streams, _ := o.held()
	return streams
}

// held also returns the offsets at which the streams begin.
func (o *output) held() (streams [2][]byte, from [2]uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.streams, o.dropped
}

// commit stores the output of a run that has ended.
func (o *output) commit(tx *replication.Tx, r record) {
	streams, from := o.held()
	r.StdoutFrom, r.StderrFrom = from[stdout], from[stderr]
	putOutput(tx, r, streams)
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

// tail returns up to a page of each stream, from the offsets asked for if those are still held.
func (o *output) tail(ctx context.Context, t *pb.Tail, over <-chan struct{}) *pb.Response {
	grown := o.grown.Next()
	res := o.pages(t)
	if t.Wait && len(res.Stdout)+len(res.Stderr) == 0 {
		select {
		case <-grown:
		case <-over:
		case <-ctx.Done():
		}
		res = o.pages(t)
	}
	return res
}

func (o *output) pages(t *pb.Tail) *pb.Response {
	streams, from := o.held()
	res := &pb.Response{StdoutFrom: max(t.Stdout, from[stdout]), StderrFrom: max(t.Stderr, from[stderr])}
	res.Stdout, res.Stderr = pageFrom(streams[stdout], res.StdoutFrom-from[stdout]), pageFrom(streams[stderr], res.StderrFrom-from[stderr])
	return res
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
		return true, r.sendStored(ctx, [2]uint64{rec.StdoutFrom, rec.StderrFrom}, [2]uint64{rec.StdoutBytes, rec.StderrBytes})
	}
	return r.sendLive(ctx, run)
}

func (r *reader) emit(parts [2][]byte) error {
	r.offsets[stdout] += uint64(len(parts[stdout]))
	r.offsets[stderr] += uint64(len(parts[stderr]))
	return r.send(&kithv1.ReadTaskOutputResponse{Stdout: parts[stdout], Stderr: parts[stderr]})
}

// skipTo passes over what a kept task's run has dropped.
func (r *reader) skipTo(from [2]uint64) {
	r.offsets = [2]uint64{max(r.offsets[stdout], from[stdout]), max(r.offsets[stderr], from[stderr])}
}

func (r *reader) sendStored(ctx context.Context, from, sizes [2]uint64) error {
	r.skipTo(from)
	for stream, size := range sizes {
		for r.offsets[stream]-from[stream] < size {
			at := r.offsets[stream] - from[stream]
			page, err := r.store.groups.Read(ctx, pageKey(r.id, stream, at/pageBytes))
			if err != nil {
				return err
			}
			var parts [2][]byte
			parts[stream] = pageFrom(page.Value, at%pageBytes)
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
		r.skipTo([2]uint64{res.StdoutFrom, res.StderrFrom})
		if err := r.emit([2][]byte{res.Stdout, res.Stderr}); err != nil {
			return false, err
		}
		if !r.follow && max(len(res.Stdout), len(res.Stderr)) < pageBytes {
			return true, nil
		}
	}
	return false, nil
}
