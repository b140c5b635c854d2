package duplex

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"sync/atomic"
)

// On a stream, each datagram follows its length in two bytes, big-endian.
const lengthBytes = 2

// MaxDatagram is the longest datagram, which is more than UDP carries.
const MaxDatagram = math.MaxUint16

// Frame returns a datagram as it is written to a stream.
func Frame(datagram []byte) []byte {
	frame := make([]byte, 0, lengthBytes+len(datagram))
	return append(binary.BigEndian.AppendUint16(frame, uint16(len(datagram))), datagram...)
}

// ReadDatagram undoes Frame.
func ReadDatagram(r io.Reader) ([]byte, error) {
	var length [lengthBytes]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return nil, err
	}
	datagram := make([]byte, binary.BigEndian.Uint16(length[:]))
	_, err := io.ReadFull(r, datagram)
	return datagram, err
}

// UDP makes a Stream of frames of a connected socket. As UDP has no half-close,
// CloseWrite ends both directions.
func UDP(conn *net.UDPConn) Stream {
	return &udp{conn: conn, buffer: make([]byte, lengthBytes+MaxDatagram)}
}

type udp struct {
	conn           *net.UDPConn
	ended          atomic.Bool
	buffer, unread []byte
	unsent         []byte // the start of a frame
}

func (u *udp) Read(p []byte) (int, error) {
	if len(u.unread) == 0 {
		n, err := u.conn.Read(u.buffer[lengthBytes:])
		if u.ended.Load() {
			return 0, io.EOF
		} else if err != nil {
			return 0, err
		}
		binary.BigEndian.PutUint16(u.buffer, uint16(n))
		u.unread = u.buffer[:lengthBytes+n]
	}
	n := copy(p, u.unread)
	u.unread = u.unread[n:]
	return n, nil
}

func (u *udp) Write(p []byte) (int, error) {
	u.unsent = append(u.unsent, p...)
	for len(u.unsent) >= lengthBytes {
		end := lengthBytes + int(binary.BigEndian.Uint16(u.unsent))
		if len(u.unsent) < end {
			break
		}
		// Any other failure loses this datagram only, as the network might.
		if _, err := u.conn.Write(u.unsent[lengthBytes:end]); errors.Is(err, net.ErrClosed) {
			return 0, err
		}
		u.unsent = u.unsent[end:]
	}
	return len(p), nil
}

func (u *udp) CloseWrite() error {
	u.ended.Store(true)
	return u.conn.Close()
}

func (u *udp) Close() error { return u.conn.Close() }
func (u *udp) Reset() error { return u.conn.Close() }
