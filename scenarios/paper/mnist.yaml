# The paper's six methods in its seven regimes on MNIST, 2 epochs everywhere, with `local` beside them.
#
#   firma-net sweep scenarios/paper/mnist.yaml

clients: 10
rounds: 20
data: {source: mnist}
protocols: [fedavg, fedrep, rdfl, fibfl, fibfl+, fibfl++, local]

sweep:
  vary:
    data.partition:
      - {kind: iid}
      - {kind: dirichlet, alpha: 0.8}
      - {kind: dirichlet, alpha: 0.5}
      - {kind: dirichlet, alpha: 0.1}
      - {kind: label-skew, primary_classes: 1}
      - {kind: label-skew, primary_classes: 2}
      - {kind: label-skew, primary_classes: 3}
