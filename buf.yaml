version: v2
modules:
  - path: api
  - path: internal/pb
