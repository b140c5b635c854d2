package admission

import (
	"fmt"
	"runtime/debug"
	"sync"

	"example.com/kith/overlay/link"
	pb "example.com/kith/overlay/overlaypb"
)

// The range of protocols that this build speaks.
const (
	protocolVersion       = 1
	oldestProtocolVersion = 1
)

// SoftwareVersion returns the version of Kith, whether it is the program or embedded in one.
var SoftwareVersion = sync.OnceValue(func() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append([]*debug.Module{&info.Main}, info.Deps...) {
			if module.Path == "example.com/kith" && module.Version != "" {
				return module.Version
			}
		}
	}
	return "(devel)"
})

func ownVersion() *pb.Version {
	return &pb.Version{Protocol: protocolVersion, OldestProtocol: oldestProtocolVersion, Software: SoftwareVersion(), Guests: true}
}

// versionError says that two peers have no protocol in common. Its text reads
// the same at both ends.
type versionError struct{ older, newer *pb.Version }

func (e *versionError) Error() string {
	return fmt.Sprintf("incompatible versions: kith %s speaks protocol %d, and kith %s speaks protocol %d and none before %d; upgrade the older peer",
		link.Printable(e.older.GetSoftware()), e.older.GetProtocol(),
		link.Printable(e.newer.GetSoftware()), e.newer.GetProtocol(), e.newer.GetOldestProtocol())
}

func checkVersion(theirs *pb.Version) error {
	switch {
	case theirs.GetProtocol() < oldestProtocolVersion:
		return &versionError{older: theirs, newer: ownVersion()}
	case theirs.GetOldestProtocol() > protocolVersion:
		return &versionError{older: ownVersion(), newer: theirs}
	}
	return nil
}
