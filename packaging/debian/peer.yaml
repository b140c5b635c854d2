# The settings of the kith service. /usr/share/doc/kith/configs/peer.yaml shows them all.
#
# To found a network:  sudo -u kith peer init
# To join one:         put a token from `peer invite` below
# And then:            sudo systemctl enable --now kith

# token: TOKEN
log_level: info
