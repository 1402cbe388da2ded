# Where the ring wins: twenty clients on good links, and a server whose link is no better than half of one.
#
#   firma-net simulate scenarios/thin_server.yaml
#   firma-net sweep scenarios/thin_server.yaml      # finds the server bandwidth at which the winner flips

clients: 20
rounds: 20

data:
  source: digits
  partition: {kind: label-skew, primary_classes: 1}

protocols: [fedavg, fibfl++, fibfl-lean]

network:
  uplink: 50 Mbit/s
  downlink: 50 Mbit/s
  latency: 10 ms
  server: {uplink: 25 Mbit/s, downlink: 25 Mbit/s}
