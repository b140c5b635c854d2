package etcd

import pb "go.etcd.io/etcd/api/v3/etcdserverpb"

// routes returns the method at each path under /v3/.
func routes() map[string]string {
	return map[string]string{
		"kv/range":       pb.KV_Range_FullMethodName,
		"kv/put":         pb.KV_Put_FullMethodName,
		"kv/deleterange": pb.KV_DeleteRange_FullMethodName,
		"kv/txn":         pb.KV_Txn_FullMethodName,
		"kv/compaction":  pb.KV_Compact_FullMethodName,
		"watch":          pb.Watch_Watch_FullMethodName,

		"lease/grant":         pb.Lease_LeaseGrant_FullMethodName,
		"lease/keepalive":     pb.Lease_LeaseKeepAlive_FullMethodName,
		"lease/revoke":        pb.Lease_LeaseRevoke_FullMethodName,
		"lease/timetolive":    pb.Lease_LeaseTimeToLive_FullMethodName,
		"lease/leases":        pb.Lease_LeaseLeases_FullMethodName,
		"kv/lease/revoke":     pb.Lease_LeaseRevoke_FullMethodName,
		"kv/lease/timetolive": pb.Lease_LeaseTimeToLive_FullMethodName,
		"kv/lease/leases":     pb.Lease_LeaseLeases_FullMethodName,

		"lock/lock":         lockMethod,
		"lock/unlock":       unlockMethod,
		"election/campaign": campaignMethod,
		"election/proclaim": proclaimMethod,
		"election/leader":   leaderMethod,
		"election/observe":  observeMethod,
		"election/resign":   resignMethod,

		"cluster/member/list":    pb.Cluster_MemberList_FullMethodName,
		"cluster/member/add":     pb.Cluster_MemberAdd_FullMethodName,
		"cluster/member/remove":  pb.Cluster_MemberRemove_FullMethodName,
		"cluster/member/update":  pb.Cluster_MemberUpdate_FullMethodName,
		"cluster/member/promote": pb.Cluster_MemberPromote_FullMethodName,

		"maintenance/status":              pb.Maintenance_Status_FullMethodName,
		"maintenance/alarm":               pb.Maintenance_Alarm_FullMethodName,
		"maintenance/defragment":          pb.Maintenance_Defragment_FullMethodName,
		"maintenance/hash":                pb.Maintenance_Hash_FullMethodName,
		"maintenance/hashkv":              pb.Maintenance_HashKV_FullMethodName,
		"maintenance/snapshot":            pb.Maintenance_Snapshot_FullMethodName,
		"maintenance/transfer-leadership": pb.Maintenance_MoveLeader_FullMethodName,
		"maintenance/downgrade":           pb.Maintenance_Downgrade_FullMethodName,

		"auth/authenticate":  pb.Auth_Authenticate_FullMethodName,
		"auth/status":        pb.Auth_AuthStatus_FullMethodName,
		"auth/enable":        pb.Auth_AuthEnable_FullMethodName,
		"auth/disable":       pb.Auth_AuthDisable_FullMethodName,
		"auth/user/add":      pb.Auth_UserAdd_FullMethodName,
		"auth/user/get":      pb.Auth_UserGet_FullMethodName,
		"auth/user/list":     pb.Auth_UserList_FullMethodName,
		"auth/user/delete":   pb.Auth_UserDelete_FullMethodName,
		"auth/user/changepw": pb.Auth_UserChangePassword_FullMethodName,
		"auth/user/grant":    pb.Auth_UserGrantRole_FullMethodName,
		"auth/user/revoke":   pb.Auth_UserRevokeRole_FullMethodName,
		"auth/role/add":      pb.Auth_RoleAdd_FullMethodName,
		"auth/role/get":      pb.Auth_RoleGet_FullMethodName,
		"auth/role/list":     pb.Auth_RoleList_FullMethodName,
		"auth/role/delete":   pb.Auth_RoleDelete_FullMethodName,
		"auth/role/grant":    pb.Auth_RoleGrantPermission_FullMethodName,
		"auth/role/revoke":   pb.Auth_RoleRevokePermission_FullMethodName,
	}
}
