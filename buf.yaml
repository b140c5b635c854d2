version: v2
modules:
  - path: api
  # The messages between peers and on disk lie in their features' folders.
  - path: .
    excludes: [api]
