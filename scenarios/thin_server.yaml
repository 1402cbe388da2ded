# Where the ring wins: twenty clients on good links, and a server with a thin uplink.
#
#   firma-net simulate scenarios/thin_server.yaml
#   firma-net sweep scenarios/thin_server.yaml      # finds the server bandwidth at which the winner flips

clients: 20
rounds: 20

data:
  source: digits
  partition: {kind: label-skew, primary_classes: 1}

protocols:
  - fedavg
  - fibfl++
  - fibfl-lean
  - {name: fedavg-ft, label: fedavg-ft int2, codec: int2}    # a star with fibfl-lean's codec

network:
  uplink: 50 Mbit/s
  downlink: 50 Mbit/s
  latency: 10 ms
  server: {uplink: 20 Mbit/s, downlink: 1 Gbit/s}    # it sends each client the model, every round

sweep:
  vary:
    network.server.uplink: 5 Mbit/s..1 Gbit/s:12:log
  seeds: 3
