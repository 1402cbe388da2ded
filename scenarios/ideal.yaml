# All the protocols on a network that costs almost nothing: what is left is learning and compute.

clients: 10
rounds: 20

data:
  source: digits
  partition: {kind: label-skew, primary_classes: 1}

protocols: [local, fedavg, fedavg-ft, fedrep, rdfl, fibfl, fibfl+, fibfl++, fibfl-lean]

network:
  uplink: 100 Gbit/s
  downlink: 100 Gbit/s
  latency: 0 ms
  server: {uplink: 100 Gbit/s, downlink: 100 Gbit/s}
