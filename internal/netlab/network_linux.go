package netlab

import (
	"fmt"
	"net/netip"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

const mtu = 1500

// Network carries IPv4 packets between hosts. The zero value is an empty network.
// It is safe for concurrent use, and its settings may change while packets flow.
type Network struct {
	mu      sync.RWMutex
	hosts   map[netip.Addr]*Host
	workers sync.WaitGroup
}

// AddHost returns a new namespace whose interface "wan" has the next address of
// 203.0.113.0/24. Its paths have no delay or loss until they are set.
func (n *Network) AddHost() (*Host, error) {
	ns, err := NewNamespace()
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	h := &Host{Namespace: ns, IP: netip.AddrFrom4([4]byte{203, 0, 113, byte(len(n.hosts) + 1)}), lines: map[*Host]*line{}}
	if err := h.plugIn(); err != nil {
		ns.Close()
		return nil, err
	}
	if n.hosts == nil {
		n.hosts = map[netip.Addr]*Host{}
	}
	n.hosts[h.IP] = h
	n.workers.Go(func() { n.carryFrom(h) })
	return h, nil
}

func (h *Host) plugIn() error {
	if err := h.Do(func() (err error) {
		h.device, err = openTUN("wan")
		return err
	}); err != nil {
		return err
	}
	// CUBIC is what most machines run, and it fills a router's queue where BBR would not.
	_, err := h.Shell(fmt.Sprintf(`ip link set wan mtu %d txqueuelen 4096 up; ip addr add %s/32 dev wan
		ip route add default dev wan congctl cubic || ip route add default dev wan`, mtu, h.IP))
	if err != nil {
		_ = h.device.Close()
	}
	return err
}

func openTUN(name string) (*os.File, error) {
	request, err := unix.NewIfreq(name)
	if err != nil {
		return nil, err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("opening /dev/net/tun: %w", err)
	}
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		_ = unix.Close(fd)
		return nil, fmt.Errorf("creating a TUN device: %w", err)
	}
	return os.NewFile(uintptr(fd), name), nil
}

// carryFrom routes what a host sends, until its device is closed.
func (n *Network) carryFrom(from *Host) {
	defer from.closeLines()
	for buffer := make([]byte, mtu); ; {
		size, err := from.device.Read(buffer)
		if err != nil {
			return
		}
		p := packet(buffer[:size])
		if !p.isIPv4() {
			continue
		}
		n.mu.RLock()
		to := n.hosts[p.destination()]
		n.mu.RUnlock()
		if to != nil && to.admits(p) {
			from.send(p, to, &n.workers)
		}
	}
}

// Close stops carrying packets, and closes the hosts' namespaces.
func (n *Network) Close() {
	n.mu.RLock()
	for _, h := range n.hosts {
		_ = h.device.Close()
		h.Close()
	}
	n.mu.RUnlock()
	n.workers.Wait()
}
