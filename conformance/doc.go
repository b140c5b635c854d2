// Package conformance tests Kith's etcd API beside a real etcd, with etcd's own
// clients. scripts/test-etcd runs it, with peer, etcd and etcdctl on the PATH.
package conformance
