package groups

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protoreflect"

	kithv1 "example.com/kith/api/kith/v1"
	"example.com/kith/internal/ledger"
)

// settingsAct describes the creation or change of a group for the audit trail.
func settingsAct(action, group string, settings *kithv1.GroupSettings) ledger.Act {
	var given []string
	m := settings.ProtoReflect()
	for i := range m.Descriptor().Fields().Len() {
		if field := m.Descriptor().Fields().Get(i); m.Has(field) {
			given = append(given, fmt.Sprintf("%s=%s", field.Name(), settingText(field, m.Get(field))))
		}
	}
	return ledger.Act{Action: action, Subject: group, Detail: strings.Join(given, " ")}
}

func settingText(field protoreflect.FieldDescriptor, value protoreflect.Value) string {
	switch {
	case field.IsList():
		items := make([]string, value.List().Len())
		for i := range items {
			items[i] = value.List().Get(i).String()
		}
		return strings.Join(items, ",")
	case field.Message() != nil:
		text, _ := protojson.Marshal(value.Message().Interface()) // a setting that cannot be printed is refused
		return strings.Trim(string(text), `"`)
	}
	return value.String()
}
