package server

import (
	"bytes"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"example.com/kith/api"
	kithv1 "example.com/kith/api/kith/v1"
)

func TestARequestOfManyTinyItemsIsRefusedUndecoded(t *testing.T) {
	emptyItem, inOneStep := []byte{0x0a, 0}, &kithv1.TxnRequest{}
	for range maxElements {
		inOneStep.Steps = append(inOneStep.Steps, &kithv1.Step{Action: &kithv1.Step_Get{Get: &kithv1.GetStep{}}})
	}
	nested, _ := proto.Marshal(inOneStep)
	batch, txn := &kithv1.BatchRequest{}, &kithv1.TxnRequest{}
	for what, err := range map[string]error{
		"binary": Unmarshal(bytes.Repeat(emptyItem, maxElements+1), batch),
		"nested": Unmarshal(nested, txn),
		"JSON":   newJSONCodec().UnmarshalRead(t.Context(), strings.NewReader(`{"items":[`+strings.Repeat("{},", maxElements)+`{}]}`), batch),
	} {
		if !errors.Is(err, api.ErrInvalid) || len(batch.Items)+len(txn.Steps) > 0 {
			t.Errorf("%s: got %v", what, err)
		}
	}
	// What looks like items within a value is none.
	put, _ := proto.Marshal(&kithv1.PutRequest{Value: bytes.Repeat(emptyItem, maxElements+1)})
	text := `{"name":"\"` + strings.Repeat(",", maxElements+1) + `"}`
	if err := errors.Join(Unmarshal(put, &kithv1.PutRequest{}), newJSONCodec().UnmarshalRead(t.Context(), strings.NewReader(text), &kithv1.PutRequest{})); err != nil {
		t.Error(err)
	}
}

func TestSharedBytesCountEachContentOnce(t *testing.T) {
	s := newSharedBytes(10)
	first, again, other := s.hold([]byte("123456")), s.hold([]byte("123456")), s.hold([]byte("abcdef"))
	if first == nil || again != first || other != nil {
		t.Fatalf("got %v, %v and %v", first, again, other)
	}
	s.release(first, other)
	if s.hold([]byte("abcdef")) != nil {
		t.Error("room was given back while a client still waited")
	}
	s.release(again)
	if s.hold([]byte("abcdef")) == nil || len(s.byHash) != 1 {
		t.Error("room was not given back")
	}
}

func TestSharedResponsesArriveInOrder(t *testing.T) {
	long, recorder := strings.Repeat("x", ownBytes+1), httptest.NewRecorder()
	parts := []string{"a", long, long + "y", "b", long}
	shareResponses(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		for _, part := range parts {
			buffer := []byte(part)
			_, _ = w.Write(buffer)
			clear(buffer)
		}
	})).ServeHTTP(recorder, httptest.NewRequest(http.MethodPost, "/", nil))
	if recorder.Body.String() != strings.Join(parts, "") {
		t.Error("the body differs")
	}
}

func TestStreamsKeepTheirPromisesInParts(t *testing.T) {
	sizes := []int{10, 20_000, 20_000, 100_000, 10, 10}
	watched, subscribed := &kithv1.WatchResponse{Current: true}, &kithv1.SubscribeResponse{Position: 99}
	for i, size := range sizes {
		watched.Events = append(watched.Events, &kithv1.ObjectEvent{Value: make([]byte, size)})
		subscribed.Messages = append(subscribed.Messages, &kithv1.TopicMessage{Position: uint64(i + 1), Data: make([]byte, size)})
	}
	var got []int
	var current []bool
	var positions []uint64
	err := errors.Join(eventsInParts(func(res *kithv1.WatchResponse) error {
		for _, event := range res.Events {
			got = append(got, len(event.Value))
		}
		current = append(current, res.Current)
		return nil
	})(watched), messagesInParts(func(res *kithv1.SubscribeResponse) error {
		positions = append(positions, res.Position)
		return nil
	})(subscribed))
	if err != nil || !slices.Equal(got, sizes) || !slices.Equal(current, []bool{false, false, false, true}) || !slices.Equal(positions, []uint64{2, 3, 4, 99}) {
		t.Errorf("got %v: sizes %v, current %v, positions %v", err, got, current, positions)
	}
}
