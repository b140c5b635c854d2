package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"example.com/kith/internal/peerproc"
)

const roundTrip = 50 * time.Millisecond

// wideArea runs wideAreaInside in new user and network namespaces, which need no root.
func (b *bench) wideArea(ctx context.Context) error {
	cmd := peerproc.Command(ctx, "/proc/self/exe", "-peer", b.binary, "-dir", b.dir,
		"-runs", fmt.Sprint(b.runs), "-duration", b.duration.String(), "-systems", strings.Join(b.systems, ","))
	cmd.Env, cmd.Stderr = append(cmd.Env, roleVariable+"="+wideAreaRole), os.Stderr
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET
	cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
	cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	out, err := cmd.Output()
	if err != nil {
		return err
	}
	var measured results
	err = json.Unmarshal(out, &measured)
	b.results = append(b.results, measured...)
	return err
}

// wideAreaInside puts through each member while all IP packets are delayed. The
// clients are not, since they use Unix sockets.
func (b *bench) wideAreaInside(ctx context.Context) error {
	if err := delayLoopback(ctx, roundTrip/2); err != nil {
		return err
	}
	b.systems = slices.DeleteFunc(b.systems, func(system string) bool { return system == bareName })
	err := b.alternate(ctx, func(ctx context.Context, c cluster) error {
		first, err := c.victim(ctx)
		if err != nil {
			return err
		}
		for i, which := range []string{"first member (etcd: leader)", "second member", "third member"} {
			l, err := drive(ctx, 1, b.duration/2, func(ctx context.Context, _, _ int) error {
				return c.put(ctx, (first+i)%clusterSize, randomKey(writeKeys), value)
			})
			if err != nil {
				return err
			}
			b.results.add(c.name(), "Put at 50 ms, "+which, roundTrips, l.millis(0.5)/float64(roundTrip.Milliseconds()))
		}
		return nil
	})
	if err != nil {
		return err
	}
	return json.NewEncoder(os.Stdout).Encode(b.results)
}

// Whatever is sent to 127.0.0.1 leaves through the device, and what comes in from
// it is delivered. Unlike netem, this needs no kernel module but tun.
const detour = `
link set lo up
link set detour up
route add 127.0.0.1 dev detour src 127.0.0.1 table 7
rule add pref 1 iif lo lookup 7
rule add pref 2 lookup local
rule del pref 0
`

// delayLoopback holds this namespace's packets back until the process ends.
func delayLoopback(ctx context.Context, delay time.Duration) error {
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("opening /dev/net/tun: %w", err)
	}
	request, err := unix.NewIfreq("detour")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	if err := unix.IoctlIfreq(fd, unix.TUNSETIFF, request); err != nil {
		return fmt.Errorf("creating a tun device: %w", err)
	}
	for setting, on := range map[string]string{"detour/route_localnet": "1", "detour/accept_local": "1", "detour/rp_filter": "0", "all/rp_filter": "0"} {
		if err := os.WriteFile("/proc/sys/net/ipv4/conf/"+setting, []byte(on), 0o600); err != nil {
			return err
		}
	}
	ip := exec.CommandContext(ctx, "ip", "-batch", "-")
	ip.Stdin, ip.Stderr = strings.NewReader(detour), os.Stderr
	if err := ip.Run(); err != nil {
		return fmt.Errorf("ip, of iproute2: %w", err)
	}
	reflect(os.NewFile(uintptr(fd), "tun"), delay)
	return nil
}

func reflect(device *os.File, delay time.Duration) {
	type packet struct {
		raw []byte
		due time.Time
	}
	inFlight := make(chan packet, 4096)
	go func() {
		defer close(inFlight)
		for {
			raw := make([]byte, 1500)
			n, err := device.Read(raw)
			if err != nil {
				return
			}
			inFlight <- packet{raw[:n], time.Now().Add(delay)}
		}
	}()
	go func() {
		for p := range inFlight {
			time.Sleep(time.Until(p.due))
			_, _ = device.Write(p.raw) // a network may lose packets
		}
	}()
}
