# What churn costs a star and a ring: clients leave for 20 s on average, ever more often.
#
#   firma-net sweep scenarios/churn.yaml

clients: 10
rounds: 20

data:
  source: digits
  partition: {kind: label-skew, primary_classes: 1}

protocols:
  - fedavg
  - fibfl++
  - fibfl-lean
  - butterfly
  - {name: fedrep, label: fedrep sign, codec: sign}    # a star with butterfly's codec
  - {name: gossip, label: gossip sign, codec: sign, share: extractor}

network: {preset: lte}

sweep:
  vary:
    churn:
      - null
      - {online: 10 min, offline: 20 s}
      - {online: 2 min, offline: 20 s}
      - {online: 30 s, offline: 20 s}
  seeds: 5
