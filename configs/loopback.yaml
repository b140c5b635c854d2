# A peer for development, which no other machine can reach:
#   export PEER_CONFIG=configs/loopback.yaml
#   peer init && peer run
# For a second one, override what must differ:
#   peer run --data-dir ~/.local/state/kith-dev2 --name dev2 \
#     --listen /ip4/127.0.0.1/tcp/4749 --token "$(peer invite)"
data_dir: ~/.local/state/kith-dev
name: dev
listen:
  - /ip4/127.0.0.1/tcp/4748
  - /ip4/127.0.0.1/udp/4748/quic-v1
