# FIBFL++ on a ring against FedAvg's star, on a network that loses packets.
#
#   firma-net simulate scenarios/lossy_ring.yaml
#   firma-net simulate scenarios/lossy_ring.yaml --set network.loss=3% --set clients=20
#
# Every key has a default; docs/scenario.md lists them all.

seed: 0                    # shards, first weights and packet losses all follow from it
clients: 10
rounds: 20
target_accuracy: 90%       # time and bytes are also reported up to this accuracy

data:
  source: digits           # 8x8 handwritten digits; needs no download
  partition:
    kind: label-skew       # each client sees mostly one digit; or iid, or dirichlet with an alpha

protocols:
  - fedavg                 # a server averages whole models
  - fibfl++                # no server: neighbours blend feature extractors, and heads stay home
  - fibfl-lean             # the same ring with one pass a round, in 2-bit differences
  - name: fedavg-ft        # its fair rival: a star in 2 bits too, and a head fitted to each client
    label: fedavg-ft int2
    codec: int2
  - local                  # no exchange at all: what the others have to beat

network:
  uplink: 20 Mbit/s        # of each client; its transfers share it
  downlink: 100 Mbit/s
  latency: 20 ms           # one way, on each client's own link: a path between two clients crosses two
  jitter: 2 ms
  loss: 1%                 # likewise; lost packets are sent again, which costs time and bytes
  server:                  # all of a star's traffic passes here, so this decides ring against star
    uplink: 100 Mbit/s
    downlink: 100 Mbit/s
  nodes:
    1: {uplink: 2 Mbit/s}  # one slow link; clients count from 0
  failure_timeout: 5 s     # a peer that is silent for this long counts as gone

compute:
  speed: 10 GFLOP/s        # of each client: training is real, and takes operations / speed
  server: workstation

dropouts:
  - {node: 2, at: 2 s, duration: 8 s}   # the ring closes around it, and takes it back
