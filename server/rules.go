package server

import (
	"cmp"

	kithv1 "example.com/kith/api/kith/v1"
	rpc "example.com/kith/api/kith/v1/kithv1connect"
	"example.com/kith/internal/access"
)

// rules say what a guest or token needs for each method. It is refused any other.
var rules = map[string]rule{
	rpc.ObjectServiceGetProcedure:    on(allowGet),
	rpc.ObjectServicePutProcedure:    on(allowPut),
	rpc.ObjectServiceDeleteProcedure: on(allowDelete),
	rpc.TransferServiceDownloadProcedure: on(func(p *permit, req *kithv1.DownloadRequest) error {
		return allowGet(p, req.GetGet())
	}),
	rpc.TransferServiceUploadProcedure: on(func(p *permit, req *kithv1.UploadRequest) error {
		if req.Put == nil { // the handler refuses a first message without one
			return nil
		}
		return allowPut(p, req.Put)
	}),
}

func allowGet(p *permit, req *kithv1.GetRequest) error {
	return p.need(access.Read, req.GetGroup(), req.GetName())
}

func allowPut(p *permit, req *kithv1.PutRequest) error {
	return cmp.Or(p.need(access.Write, req.Group, req.Name), allowGuard(p, req.Guard), p.own(&req.RequestId))
}

func allowDelete(p *permit, req *kithv1.DeleteRequest) error {
	return cmp.Or(p.need(access.Write, req.Group, req.Name), allowGuard(p, req.Guard), p.own(&req.RequestId))
}

func allowGuard(p *permit, guard *kithv1.Fence) error {
	if guard == nil {
		return nil
	}
	return p.need(access.Lock, guard.Group, guard.Lock)
}
