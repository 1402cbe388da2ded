# Label skew K = 1 on digits in the paper's other setting: 1 head, 20 extractor or 5 joint epochs.
#
#   firma-net sweep scenarios/paper/digits-long.yaml

clients: 5
rounds: 20
data:
  source: digits
  partition: {kind: label-skew, primary_classes: 1}

training: {learning_rate: 0.01}    # the paper's, for SGD and for Adam

x-two-phase: &two-phase {head_epochs: 1, extractor_epochs: 20}
protocols:
  - {name: fedavg, epochs: 5}
  - {name: fedrep, <<: *two-phase}
  - {name: rdfl, epochs: 5}
  - {name: fibfl, <<: *two-phase}
  - {name: fibfl+, <<: *two-phase}
  - {name: fibfl++, <<: *two-phase}
  - {name: fedrep, label: fedrep 0.001, learning_rate: 0.001, <<: *two-phase}
  - {name: local, epochs: 5, learning_rate: 0.001}

sweep: {seeds: 5}
