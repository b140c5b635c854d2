//go:build kubernetes

package conformance

// scripts/test-etcd runs the tests of these packages. Importing them keeps what
// they need in go.mod, and the build tag keeps them out of every other build.
import (
	_ "k8s.io/apiserver/pkg/storage/cacher"
	_ "k8s.io/apiserver/pkg/storage/etcd3"
	_ "k8s.io/apiserver/pkg/storage/etcd3/testing"
)
