# Fifty phones on mobile links that come and go. The star samples half of them a round, and neither topology
# waits past its deadline.
#
#   firma-net simulate scenarios/phones.yaml

clients: 50
rounds: 30
target_accuracy: 85%

data:
  source: digits
  partition: {kind: dirichlet, alpha: 0.5}

protocols:
  - {name: fedavg, fraction: 50%, deadline: 10 s}
  - {name: fibfl-lean, deadline: 10 s}
  - local

network:
  preset: {lte: 80%, 3g: 20%}    # typical figures; docs/network.md shows how to use real traces
  server: {uplink: 1 Gbit/s, downlink: 1 Gbit/s}

compute:
  speed: {log_uniform: [500 MFLOP/s, 10 GFLOP/s]}

churn: {online: 2 min, offline: 20 s}   # mean spells
