// Package netlab builds a wide-area network on one Linux machine, for benchmarks
// and tests. Each host is a network namespace with a TUN device, and this process
// carries the packets between them: late, slowly, or not at all.
//
// It needs the ip command, and root or a user namespace. Its namespaces have no
// names and no link to the machine's own network, and go when their processes end.
package netlab
