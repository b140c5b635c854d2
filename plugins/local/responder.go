package local

import (
	"context"
	"sync"

	"example.com/kith/api"
	"example.com/kith/overlay/fleet"
)

// maxAnswering bounds the runs of one responder at a time. Other queries wait.
const maxAnswering = 8

// AddResponder makes respond answer the queries of that name.
func (h *Host) AddResponder(name string, respond fleet.Responder, opts Options) (remove func(), err error) {
	return h.add("responder", name, opts, func(p *plugin) error {
		turns := make(chan struct{}, maxAnswering)
		var answering sync.RWMutex
		unregister, err := h.cfg.Responders.Add(name, func(ctx context.Context, q fleet.Query) (reply []byte, err error) {
			answering.RLock()
			defer answering.RUnlock()
			if p.ctx.Err() != nil {
				return nil, api.Errorf(api.ErrUnavailable, "the responder has just been removed")
			}
			ctx, cancel := context.WithCancel(ctx)
			defer cancel()
			defer context.AfterFunc(p.ctx, cancel)()
			select {
			case turns <- struct{}{}:
				defer func() { <-turns }()
			case <-ctx.Done():
				return nil, api.Errorf(api.ErrUnavailable, "the responder is busy with other queries")
			}
			err = p.run(ctx, func(ctx context.Context) (err error) {
				reply, err = respond(ctx, q)
				return err
			})
			return reply, err
		})
		if err != nil {
			return err
		}
		p.runs.Go(func() {
			<-p.ctx.Done()
			unregister()
			answering.Lock() // waits for the answers under way
			defer answering.Unlock()
		})
		return nil
	})
}
