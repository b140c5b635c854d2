version: v2
plugins:
  - local: [go, tool, protoc-gen-go]
    out: .
    opt: module=example.com/kith
  - local: [go, tool, protoc-gen-connect-go]
    out: .
    opt: module=example.com/kith
