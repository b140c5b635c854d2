package quorum

// Unchecked returns the system of a plan whose quorums need not meet.
var Unchecked = compile
