# Every setting of a peer; all are optional. Use it with
#   peer run --config configs/peer.yaml
# Flags override PEER_* variables, and both override this file.

# Where the peer keeps its key, its data and its control socket. A relative path
# starts from this file's directory. Default: ~/.local/state/kith
data_dir: ~/.local/state/kith

# What people call this peer. Default: the host name.
name: ada

# Where to accept other peers. Default: TCP and QUIC on every interface, IPv6
# included, on port 4747 if that is free. With only loopback addresses, the peer
# contacts nothing beyond this machine.
listen:
  - /ip4/0.0.0.0/tcp/4747
  - /ip4/0.0.0.0/udp/4747/quic-v1

# Shown to every member by `peer members`. Up to 16 KiB in all.
labels:
  zone: attic

# The invitation from `peer invite`, needed on the first start only. It is a
# secret, so prefer PEER_TOKEN to a file that others can read.
token: ""

# Members to contact, beside those that the token names and those that the peer
# remembers. `peer status` prints a member's addresses.
bootstrap: []

# Further addresses at which others can dial this peer, such as a DNS name or a
# proxy: /dns4/hub.example.com/tcp/4747
announce: []

# Find members on the local network by multicast, as after all have changed address.
mdns: false

# Ask the router, by UPnP or NAT-PMP, to forward the listen ports.
port_mapping: false

# debug, info, warn or error.
log_level: info

# text, or json for one document a line.
log_format: text

# Where to serve the dashboard, the metrics and the health checks, such as
# 127.0.0.1:4780. Default: nowhere. See docs/reference/dashboard.md.
http: ""

# Needed beyond loopback: 12 characters or more. Prefer PEER_HTTP_PASSWORD to a
# file that others can read.
http_password: ""

# Further host names under which the dashboard is opened, such as a proxy's.
http_hosts: []

# Where to serve the API to the bearers of tokens, such as 0.0.0.0:4790.
# Default: nowhere. See docs/reference/security.md.
api: ""

# PEM files with a TLS certificate for the API. Default: the peer's own. SIGHUP
# reloads them.
api_cert: ""
api_key: ""

# Where to serve the etcd v3 API, such as 127.0.0.1:2379, and the ordered group
# that has its keys. Default: nowhere. See docs/reference/etcd.md.
etcd: ""
etcd_group: etcd

# PEM files with a TLS certificate for the etcd API, which it needs beyond
# loopback. Each client then needs a token, or a certificate from the authority
# in etcd_client_ca. SIGHUP reloads them.
etcd_cert: ""
etcd_key: ""
etcd_client_ca: ""

# How often an idle etcd watcher that has asked for progress notices gets one.
etcd_progress_interval: 5s

# What this peer holds, beside the names of `peer resource add`. SIGHUP reloads it.
# docs/reference/services.md explains ports, addresses and checks.
resources:
  printer:
    attrs: {floor: 2}
  # wiki:
  #   port: 8080
  #   check: {http: /health, interval: 2s, timeout: 2s}

# The commands that any member may run on this peer, with further arguments of
# its choice; see docs/reference/tasks.md. SIGHUP reloads them.
tasks:
  greet:
    command: [/bin/echo, hello]
  # thumbnail:
  #   command: [/usr/local/bin/thumbnail, --]
  #   dir: /srv/photos
  #   env: {QUALITY: 80}
  #   timeout: 10m
  #   max_memory_mib: 512
  #   allow: [ada, ben]
  #   needs: {gpu: 1}
  #   lost_after: 10m
  # wiki:
  #   command: [/usr/local/bin/wiki]
  #   port: 8080
  # train:
  #   command: [/opt/lab/train.sh]
  #   via: {kind: slurm, shared_dir: /home/lab/kith, options: [--partition=gpu]}
# How many tasks run at once. The default is the number of CPUs that the peer may use.
# task_slots: 4
# The items that `needs` reserves, by kind. Unless GPUs are listed, nvidia-smi finds them.
# task_resources: {gpu: ["0", "1"]}

# How many of the 256 location groups this peer subscribes to. Other peers answer
# for its names in the rest. Use one value on every peer.
location_groups: 32

# Serve a SOCKS5 and HTTP proxy to NAME.kith, on an address such as 127.0.0.1:1080.
# Beyond loopback, its clients need API tokens.
proxy: ""

# Local ports that lead to services. `peer reload` applies them.
forwards:
#  wiki: {listen: "127.0.0.1:8081"}
#  home-dns: {service: dns, peer: home, listen: "127.0.0.1:5353", udp: true, idle_timeout: 1m}

# Serve NAME.resource.kith and NAME.peer.kith, over UDP and TCP, on an address
# such as 127.0.0.1:8600. Default: off.
dns: ""

# Programs that this peer runs, and other systems whose capacity it shows as
# resources. SIGHUP reloads them. docs/reference/plugins.md explains each.
plugins:
  # probes:
  #   disk: {command: [/etc/kith/disk.sh], interval: 30s, timeout: 10s, max_memory_mib: 512}
  # handlers:
  #   page: {command: [/etc/kith/page.sh], events: ["member:dead", "broadcast:deploy"]}
  # responders:
  #   uptime: {command: [uptime]}
  # connectors:
  #   hpc: {kind: slurm}
  #   prod: {kind: kubernetes, command: [kubectl, --context, prod]}
  #   nas: {kind: prometheus, url: "http://nas:9100/metrics", metrics: {load: node_load1}}

# Ordered topics; docs/reference/coordination.md explains each. These are the defaults.
topics:
  # How the peer joins a multicast tree: nearest or pruned.
  tree: nearest
  # How long a message is kept. Use one value on every peer.
  retention: 24h
  # How much the topics of one group keep, beyond which a publication is refused.
  max_mib: 1024

# Monitoring; docs/reference/monitoring.md explains each. These are the defaults.
monitor:
  # The shares of the three figures in a peer's score. Only their ratios matter.
  score: {availability: 0.5, reliability: 0.3, performance: 0.2}
  # The least time that a silent peer spends in transit before it is dead. Slow
  # links and busy hosts add to it by themselves.
  suspicion: 1.25s
  # How long a dead or left peer is listed. Use one value on every peer.
  forget_after: 24h
  # adaptive, flooding, unbiased, biased, pdp or csp.
  dissemination: adaptive
