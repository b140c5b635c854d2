package kubeproc

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/url"
)

// ErrConflict says that an object exists already, or has changed since it was read.
var ErrConflict = errors.New("conflict")

// Metadata is the part of an object's or a list's metadata that is used here.
type Metadata struct {
	Name     string `json:"name,omitempty"`
	Version  int64  `json:"resourceVersion,omitempty,string"`
	Continue string `json:"continue,omitempty"`
}

// ConfigMap is the simplest object of Kubernetes.
type ConfigMap struct {
	Metadata `json:"metadata"`
	Data     map[string]string `json:"data,omitempty"`
}

// Page is a part of a list. Its Continue is empty if it is the last.
type Page struct {
	Metadata `json:"metadata"`
	Items    []ConfigMap `json:"items"`
}

// Event is a change of a config map: ADDED, MODIFIED or DELETED.
type Event struct {
	Type   string    `json:"type"`
	Object ConfigMap `json:"object"`
}

// CreateNamespace makes a namespace.
func (s *Server) CreateNamespace(ctx context.Context, name string) error {
	return s.do(ctx, http.MethodPost, "/api/v1/namespaces", map[string]any{"metadata": Metadata{Name: name}}, nil)
}

// ConfigMaps are those of one namespace, through one server.
type ConfigMaps struct {
	server *Server
	path   string
}

// ConfigMaps returns those of a namespace.
func (s *Server) ConfigMaps(namespace string) ConfigMaps {
	return ConfigMaps{s, "/api/v1/namespaces/" + namespace + "/configmaps"}
}

// Create makes an empty config map.
func (c ConfigMaps) Create(ctx context.Context, name string) (created ConfigMap, err error) {
	err = c.server.do(ctx, http.MethodPost, c.path, ConfigMap{Metadata: Metadata{Name: name}}, &created)
	return created, err
}

// Get reads the latest version.
func (c ConfigMaps) Get(ctx context.Context, name string) (found ConfigMap, err error) {
	err = c.server.do(ctx, http.MethodGet, c.path+"/"+name, nil, &found)
	return found, err
}

// Update replaces the version that changed names.
func (c ConfigMaps) Update(ctx context.Context, changed ConfigMap) (updated ConfigMap, err error) {
	err = c.server.do(ctx, http.MethodPut, c.path+"/"+changed.Name, changed, &updated)
	return updated, err
}

// Delete removes a config map.
func (c ConfigMaps) Delete(ctx context.Context, name string) error {
	return c.server.do(ctx, http.MethodDelete, c.path+"/"+name, nil, nil)
}

// List returns the page after the given one, or the first if that is zero.
func (c ConfigMaps) List(ctx context.Context, limit int, after Page) (page Page, err error) {
	err = c.server.do(ctx, http.MethodGet, fmt.Sprintf("%s?limit=%d&continue=%s", c.path, limit, url.QueryEscape(after.Continue)), nil, &page)
	return page, err
}

// Watch yields the changes after a version, and ends with an error.
func (c ConfigMaps) Watch(ctx context.Context, after int64) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		body, err := c.server.open(ctx, http.MethodGet, fmt.Sprintf("%s?watch=true&resourceVersion=%d", c.path, after), nil)
		if err != nil {
			yield(Event{}, err)
			return
		}
		defer body.Close()
		for decoder := json.NewDecoder(body); ; {
			event, err := nextEvent(decoder)
			if !yield(event, err) || err != nil {
				return
			}
		}
	}
}

func nextEvent(decoder *json.Decoder) (event Event, err error) {
	var raw json.RawMessage
	if err = decoder.Decode(&raw); err == nil {
		err = json.Unmarshal(raw, &event)
	}
	if event.Type == "ERROR" {
		err = errors.New(string(raw))
	}
	return event, err
}

func (s *Server) do(ctx context.Context, method, path string, in, out any) error {
	body, err := s.open(ctx, method, path, in)
	if err != nil {
		return err
	}
	defer body.Close()
	text, err := io.ReadAll(body)
	if err != nil || out == nil {
		return err
	}
	return json.Unmarshal(text, out)
}

func (s *Server) open(ctx context.Context, method, path string, in any) (io.ReadCloser, error) {
	var body bytes.Buffer
	if in != nil {
		if err := json.NewEncoder(&body).Encode(in); err != nil {
			return nil, err
		}
	}
	req, err := http.NewRequestWithContext(ctx, method, s.url+path, &body)
	if err != nil {
		return nil, err
	}
	req.Header = http.Header{"Authorization": {"Bearer " + s.token}, "Content-Type": {"application/json"}}
	res, err := s.client.Do(req)
	if err != nil {
		return nil, err
	}
	if res.StatusCode < http.StatusMultipleChoices {
		return res.Body, nil
	}
	defer res.Body.Close()
	if res.StatusCode == http.StatusConflict {
		return nil, ErrConflict
	}
	text, err := io.ReadAll(res.Body)
	return nil, errors.Join(fmt.Errorf("%s %s: %s: %s", method, path, res.Status, text), err)
}
