package server

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"runtime/pprof"
	"strconv"
	"time"
)

const maxProfileSeconds = 300

// serveProfile answers as net/http/pprof does. Importing that package would also
// publish the profiles on the default mux of every program that embeds a peer.
func (s *Server) serveProfile(w http.ResponseWriter, r *http.Request) {
	name := r.PathValue("name")
	if name == "profile" {
		s.serveCPUProfile(w, r)
		return
	}
	profile := pprof.Lookup(name)
	if profile == nil {
		http.Error(w, "there is no such profile; try profile, heap, allocs or goroutine", http.StatusNotFound)
		return
	}
	debug, _ := strconv.Atoi(r.FormValue("debug"))
	_ = profile.WriteTo(w, debug) // fails only if the caller has gone
}

func (s *Server) serveCPUProfile(w http.ResponseWriter, r *http.Request) {
	seconds, err := strconv.Atoi(cmp.Or(r.FormValue("seconds"), "30"))
	if err != nil || seconds < 1 || seconds > maxProfileSeconds {
		http.Error(w, fmt.Sprintf("seconds must be from 1 to %d", maxProfileSeconds), http.StatusBadRequest)
		return
	}
	if err := pprof.StartCPUProfile(w); err != nil {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	defer pprof.StopCPUProfile()
	ctx, cancel := context.WithTimeout(r.Context(), time.Duration(seconds)*time.Second)
	defer cancel()
	select {
	case <-ctx.Done():
	case <-s.stopping.Done():
	}
}
