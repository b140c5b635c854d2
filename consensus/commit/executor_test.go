package commit

import (
	"fmt"
	"testing"

	"google.golang.org/protobuf/proto"

	pb "example.com/kith/consensus/commit/commitpb"
)

// Past an envelope's size, it could be neither sent nor stored as an intent.
func TestABatchIsBoundedByItsReadsToo(t *testing.T) {
	s := newStage(t)
	for job := range 70 {
		s.submit(false, func(v *View) {
			for i := range 999 {
				v.Get(fmt.Sprintf("%512d%512d", job, i))
			}
			v.Put(fmt.Sprint("k", job), nil)
		})
	}
	s.flush()
	if size := proto.Size(expect[*pb.Prepare](s, "A")); size > MaxEnvelopeBytes {
		t.Errorf("the batch has %d MiB", size>>20)
	}
}
