# One client in ten computes a hundred times more slowly. Who waits for it?
#
#   firma-net sweep scenarios/stragglers.yaml

clients: 10
duration: 40 s
evaluate_every: 0.5 s      # for fedbuff and gossip, which have no common rounds

data: {source: digits, partition: label-skew}

protocols: [fedavg, fedbuff, gossip]

compute:
  nodes: {3: 100 MFLOP/s}

sweep: {seeds: 3}
