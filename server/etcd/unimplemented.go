package etcd

import (
	"path"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// unimplemented refuses a method that has no meaning here, and says what to do instead.
func unimplemented(method string) error {
	var advice string
	switch method {
	case pb.Auth_Authenticate_FullMethodName, pb.Auth_AuthStatus_FullMethodName:
		return nil
	case pb.Cluster_MemberAdd_FullMethodName, pb.Cluster_MemberPromote_FullMethodName:
		advice = "add a peer with `peer invite`, and choose the group's replicas with `peer group set`"
	case pb.Cluster_MemberRemove_FullMethodName:
		advice = "use `peer leave` or `peer revoke`"
	case pb.Cluster_MemberUpdate_FullMethodName:
		advice = "peers find each other's addresses; see `peer members`"
	case pb.Maintenance_Snapshot_FullMethodName:
		advice = "use `peer backup` and `peer restore`"
	case pb.Maintenance_Defragment_FullMethodName:
		advice = "space comes back by itself after a compaction; see `peer doctor`"
	case pb.Maintenance_Hash_FullMethodName, pb.Maintenance_HashKV_FullMethodName:
		advice = "check the replicas with `peer group show` and `peer doctor`"
	case pb.Maintenance_MoveLeader_FullMethodName:
		advice = "a group has no leader; choose its replicas with `peer group set`"
	case pb.Maintenance_Downgrade_FullMethodName:
		advice = "releases are changed one peer at a time; see `peer members`"
	default:
		if !strings.HasPrefix(method, "/etcdserverpb.Auth/") {
			return nil
		}
		advice = "make a token with `peer token create`, and give it as the password"
	}
	return status.Errorf(codes.Unimplemented, "Kith has no %s: %s", path.Base(method), advice)
}
