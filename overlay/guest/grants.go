package guest

import (
	"context"

	"google.golang.org/protobuf/proto"

	"example.com/kith/internal/access"
	"example.com/kith/overlay/admission/trust"
	pb "example.com/kith/overlay/overlaypb"
)

// ReadGrants returns what the guest with an ID may do, connected or not: nothing if it is a guest no more.
func ReadGrants(ctx context.Context, l Ledger, id string) (access.Grants, error) {
	var record pb.Guest
	value, err := l.ReadLedger(ctx, trust.GuestPrefix+id)
	if err == nil {
		err = proto.Unmarshal(value, &record)
	}
	return parseGrants(record.Grants), err
}
