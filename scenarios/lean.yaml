# fibfl-lean against FIBFL++, and against the best that the others can do with the same codec.
#
#   firma-net sweep scenarios/lean.yaml

clients: 10
rounds: 20
data: {source: fashion-mnist, samples: 12000}

protocols:
  - fibfl-lean
  - fibfl++
  - {name: fibfl++, label: fibfl++ 0.01, learning_rate: 0.01}    # the paper's rate
  - {name: fedavg-ft, label: fedavg-ft int4, codec: int4}
  - {name: fedrep, label: fedrep int4, codec: int4}

sweep:
  vary:
    data.source: [fashion-mnist, mnist, cifar10]
    data.partition: [label-skew, dirichlet]    # K = 1, and α = 0.5
  seeds: 3
