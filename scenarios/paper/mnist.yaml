# The paper's six methods in its seven regimes on MNIST, 2 epochs everywhere, with `local` beside them.
#
#   firma-net sweep scenarios/paper/mnist.yaml

clients: 10
rounds: 20
data: {source: mnist}
training: {learning_rate: 0.01}    # the paper's, for SGD and for Adam

protocols:
  - fedavg
  - fedrep
  - rdfl
  - fibfl
  - fibfl+
  - fibfl++
  - {name: fedrep, label: fedrep 0.001, learning_rate: 0.001}    # at 0.01 it can collapse
  - {name: local, learning_rate: 0.001}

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
