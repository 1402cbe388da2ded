seed: 0
clients: 2
rounds: 2
target_accuracy: 90%
data:
  source: digits
  partition:
    kind: iid
model:
  kind: mlp
  hidden:
  - 8
  layer_norm: true
training:
  batch_size: 64
protocols:
- name: fedavg
  label: fedavg
  codec: float32
  deadline:
  optimizer: sgd
  learning_rate: 0.01
  momentum: 90%
  epochs: 2
  fraction: 100%
- name: fibfl++
  label: fibfl++
  codec: float32
  deadline:
  optimizer: adam
  learning_rate: 0.01
  momentum: 90%
  head_epochs: 2
  extractor_epochs: 2
  weights: fibonacci
  retention: 40%
  anneal_to: 5%
  gate: 35%
  order: 2-opt
  passes: auto
  warm_up: auto
network:
  preset:
  uplink: 20 Mbit/s
  downlink: 100 Mbit/s
  latency: 20 ms
  jitter: 0 ms
  loss: 0%
  server:
    latency:
    jitter:
    loss:
    preset:
    uplink: 100 Mbit/s
    downlink: 100 Mbit/s
    region:
  nodes: {}
  links: []
  latency_matrix:
  failure_timeout: 5 s
compute:
  preset:
  speed: 10 GFLOP/s
  nodes: {}
dropouts: []
churn:
cuts: []
availability:
sweep:
