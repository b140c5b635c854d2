package kith

import (
	"example.com/kith/overlay/fleet"
	"example.com/kith/plugins/local"
)

// Query is a question from `peer query` or Client.Query that has reached this node.
type Query = fleet.Query

// Responder answers a Query with at most 1 MiB, before its context ends.
type Responder = fleet.Responder

// Respond makes respond answer the queries of that name until remove is called.
// A name has one responder, and ping, info and links are taken.
func (n *Node) Respond(name string, respond Responder) (remove func(), err error) {
	return n.responders.Add(name, respond)
}

// The extension points of a Go program, beside Respond and Config.Operations.
type (
	// Probe reports metrics and resources from time to time.
	Probe = local.Probe
	// Report is what a Probe found.
	Report = local.Report
	// Resource is a name that the node holds for as long as a Probe reports it.
	Resource = local.Resource
	// EventHandler acts on changes of membership, and on broadcasts.
	EventHandler = local.Handler
	// PluginOptions tune a Probe or an EventHandler. Every field is optional.
	PluginOptions = local.Options
)

// AddProbe runs a probe now and after each interval, and publishes what it
// reports, until remove is called. remove waits for the probe to return.
func (n *Node) AddProbe(name string, probe Probe, opts PluginOptions) (remove func(), err error) {
	return n.extensions.AddProbe(name, probe, opts)
}

// AddEventHandler gives a handler the events from now until remove is called.
// remove waits for the handler to return, so the handler must not call it.
func (n *Node) AddEventHandler(name string, handler EventHandler, opts PluginOptions) (remove func(), err error) {
	return n.extensions.AddHandler(name, handler, opts)
}
