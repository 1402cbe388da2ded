# Eight data centres fine-tune a model of 7 billion parameters. Nothing is trained, so it costs no memory.
#
#   firma-net estimate scenarios/large_model.yaml

clients: 8
rounds: 20

model:
  parameters: 7e9
  operations_per_sample: 7e12    # one forward pass: 2 operations a parameter, for each of 500 tokens
data: {samples_per_client: 1000}

protocols:
  - fedavg
  - {name: fedavg, label: fedavg int8, codec: int8}
  - fibfl++
  - fibfl-lean

network:
  uplink: 1 Gbit/s
  downlink: 1 Gbit/s
  latency: 15 ms
  streams: 4                     # socket buffers hold one connection to 2.8 MB a round trip
  server: {uplink: 2 Gbit/s, downlink: 2 Gbit/s}

compute: {speed: 300 TFLOP/s, server: 300 TFLOP/s}
