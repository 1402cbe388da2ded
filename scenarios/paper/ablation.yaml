# FIBFL++ on MNIST under label skew, with one ingredient taken out at a time.
#
#   firma-net sweep scenarios/paper/ablation.yaml

clients: 10
rounds: 20
data:
  source: mnist
  partition: {kind: label-skew, primary_classes: 1}

training: {learning_rate: 0.01}    # the paper's

protocols:
  - fibfl++
  - {name: fibfl++, label: no 2-opt, order: identity}
  - {name: fibfl++, label: one pass, passes: 1}
  - {name: fibfl++, label: no gate, gate: off}
  - {name: fibfl++, label: no warm-up, warm_up: 0}
  - {name: fibfl++, label: no annealing, anneal_to: off}
  - {name: fibfl++, label: uniform weights, weights: uniform}

sweep: {seeds: 3}
