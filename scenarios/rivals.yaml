# The best protocols with private heads, with a server and without, on three image sets. It takes a quarter of an hour.
#
#   firma-net sweep scenarios/rivals.yaml

clients: 10
rounds: 20
data: {source: fashion-mnist, samples: 12000}

protocols:
  - fedrep
  - {name: fedrep, label: fedrep sign, codec: sign}    # the star with butterfly's codec
  - butterfly
  - fibfl-lean

sweep:
  vary:
    data.source: [fashion-mnist, mnist, cifar10]
    data.partition: [label-skew, dirichlet]    # K = 1, and α = 0.5
  seeds: 3
