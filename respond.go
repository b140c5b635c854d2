package kith

import "example.com/kith/overlay/fleet"

// Query is a question from `peer query` or Client.Query that has reached this node.
type Query = fleet.Query

// Responder answers a Query with at most 1 MiB, before its context ends.
type Responder = fleet.Responder

// Respond makes respond answer the queries of that name until remove is called.
// A name has one responder, and ping, info and links are taken.
func (n *Node) Respond(name string, respond Responder) (remove func(), err error) {
	return n.responders.Add(name, respond)
}
