package sockets

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Pause is the least time between two calls of Listening that keeps their cost negligible.
const Pause = 2 * time.Second

// The kernel's states of a TCP listener, and of a UDP socket that is not connected.
const tcpListen, udpUnconnected = "0A", "07"

// Listening returns the servers of this network namespace. The libraries for that
// also read every connection, and every process's descriptors.
func Listening(context.Context) (Table, error) {
	t := Table{}
	for _, name := range []string{"tcp", "tcp6", "udp", "udp6"} {
		// A kernel may lack IPv6.
		if err := t.read("/proc/net/"+name, strings.HasPrefix(name, "udp")); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return t, nil
}

func (t Table) read(path string, udp bool) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	lines := bufio.NewScanner(file)
	for lines.Scan() {
		fields := strings.Fields(lines.Text())
		if len(fields) < 4 {
			continue
		}
		switch at, state := parseAddress(fields[1]), fields[3]; {
		case !at.IsValid(): // the heading
		case !udp && state != tcpListen:
			return nil // listeners come first
		case !udp || state == udpUnconnected:
			t.add(at, udp)
		}
	}
	return lines.Err()
}

// parseAddress reads ADDRESS:PORT in hexadecimal. The address is in words of the machine's byte order.
func parseAddress(text string) netip.AddrPort {
	address, number, _ := strings.Cut(text, ":")
	raw, err := hex.DecodeString(address)
	port, portErr := strconv.ParseUint(number, 16, 16)
	if err != nil || portErr != nil || len(raw)%4 != 0 {
		return netip.AddrPort{}
	}
	for word := range slices.Chunk(raw, 4) {
		binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	ip, _ := netip.AddrFromSlice(raw)
	return netip.AddrPortFrom(ip, uint16(port))
}
