// Package protoclash lets a program link both etcd's messages and those of libp2p's pubsub.
// Each registers a file named "rpc.proto", at which the protobuf runtime would panic, though
// no message has the same name. Its only switch for that is a variable of the environment.
//
// Go initialises packages in the order of their import paths, as far as their imports allow.
// This one needs only os, and so comes before both.
package protoclash

import "os"

const policy = "GOLANG_PROTOBUF_REGISTRATION_CONFLICT"

var before, wasSet = os.LookupEnv(policy)

func init() { _ = os.Setenv(policy, "ignore") } // it fails only for a bad name

// End puts the environment back, for later packages and child processes. Call it from the
// init of a package that depends on both files.
func End() {
	if wasSet {
		_ = os.Setenv(policy, before)
	} else {
		_ = os.Unsetenv(policy)
	}
}
