package commitsim

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/reflect/protoreflect"
)

const timeLayout = "04:05.000000"

// tracef writes a line of the run's story, if one was asked for.
func (w *world) tracef(format string, args ...any) {
	if w.opts.Trace != nil {
		_, _ = fmt.Fprintln(w.opts.Trace, w.now.Format(timeLayout), fmt.Sprintf(format, args...))
	}
}

// brief prints a message on one line, with ids and versions in hexadecimal.
type brief struct{ protoreflect.ProtoMessage }

func (b brief) String() string {
	var parts []string
	m := b.ProtoReflect()
	for fields, i := m.Descriptor().Fields(), 0; i < fields.Len(); i++ {
		switch f := fields.Get(i); {
		case !m.Has(f):
		case f.IsList():
			for list, j := m.Get(f).List(), 0; j < list.Len(); j++ {
				parts = append(parts, briefField(f, list.Get(j)))
			}
		default:
			parts = append(parts, briefField(f, m.Get(f)))
		}
	}
	return "{" + strings.Join(parts, " ") + "}"
}

func briefField(f protoreflect.FieldDescriptor, v protoreflect.Value) string {
	switch {
	case f.Kind() == protoreflect.MessageKind:
		return fmt.Sprint(f.Name(), brief{v.Message().Interface()})
	case f.Kind() == protoreflect.Fixed64Kind || f.Name() == "txn":
		return fmt.Sprintf("%s:%x", f.Name(), v.Interface())
	case f.Kind() == protoreflect.BytesKind:
		return fmt.Sprintf("%s:%.24q", f.Name(), v.Bytes())
	}
	return fmt.Sprint(f.Name(), ":", v)
}
