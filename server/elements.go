package server

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"example.com/kith/api"
	"example.com/kith/internal/plaintext"
)

// maxElements bounds the fields and list items of a request. Each takes two bytes
// on the wire, and a hundred or more once it is decoded.
const maxElements = 200_000

var errManyElements = api.Errorf(api.ErrInvalid, "the request has more than the limit of 200,000 fields and items")

// Unmarshal decodes a request, unless that would take far more memory than its size.
func Unmarshal(data []byte, request proto.Message) error {
	if len(data) > maxElements && countElements(data, request.ProtoReflect().Descriptor(), 0) > maxElements {
		return errManyElements
	}
	return proto.Unmarshal(data, request)
}

// countElements stops early past the limit, and at what the decoder will refuse.
func countElements(data []byte, of protoreflect.MessageDescriptor, depth int) (count int) {
	const maxDepth, numbersPerElement = 100, 8
	if depth > maxDepth {
		return maxElements + 1
	}
	for ; len(data) > 0 && count <= maxElements; count++ {
		number, kind, size := protowire.ConsumeField(data)
		if size < 0 {
			break
		}
		if field := of.Fields().ByNumber(number); field != nil && kind == protowire.BytesType {
			_, _, tagSize := protowire.ConsumeTag(data)
			content, _ := protowire.ConsumeBytes(data[tagSize:])
			if field.Message() != nil {
				count += countElements(content, field.Message(), depth+1)
			} else if field.Kind() != protoreflect.StringKind && field.Kind() != protoreflect.BytesKind {
				count += len(content) / numbersPerElement
			}
		}
		data = data[size:]
	}
	return count
}

// CheckJSONElements is the check of Unmarshal, for a request in JSON.
func CheckJSONElements(text []byte) error {
	if len(text) > maxElements && plaintext.JSONElements(text) > maxElements {
		return errManyElements
	}
	return nil
}
