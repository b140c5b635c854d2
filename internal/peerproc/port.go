package peerproc

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
)

// Ports come from below the range that systems hand to outgoing connections, so
// that a peer's port is still free when it restarts.
const firstPort, portCount = 12000, 20000

var handedOut sync.Map

// FreePort returns a port on 127.0.0.1 that is free for TCP and UDP.
func FreePort() (int, error) {
	for range 100 {
		port := firstPort + rand.IntN(portCount)
		if _, taken := handedOut.LoadOrStore(port, true); !taken && isFree(port) {
			return port, nil
		}
	}
	return 0, errors.New("found no free port on 127.0.0.1")
}

func isFree(port int) bool {
	address := fmt.Sprintf("127.0.0.1:%d", port)
	tcp, err := net.Listen("tcp", address)
	if err != nil {
		return false
	}
	defer tcp.Close()
	udp, err := net.ListenPacket("udp", address)
	if err != nil {
		return false
	}
	defer udp.Close()
	return true
}
