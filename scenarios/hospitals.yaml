# Four hospitals on three continents, each with its own patients, and a server in Europe.
# The patients are synthetic; docs/data.md shows how to put in your own table.
#
#   firma-net simulate scenarios/hospitals.yaml

rounds: 20
target_accuracy: 65%

data:
  source: data/clinics.csv
  label: risk
  client_column: clinic      # each site is a client, and goes by its name below
  ignore: [patient]

model: {hidden: [64, 32]}
training: {batch_size: 32}

protocols: [fedavg, fedavg-ft, fibfl++, fibfl-lean, local]

network:
  uplink: 100 Mbit/s
  downlink: 100 Mbit/s
  loss: 0.1%
  latency_matrix: {file: data/regions.csv, times: round-trip}
  server: {region: europe, uplink: 1 Gbit/s, downlink: 1 Gbit/s}
  nodes:
    harbour: {region: europe}
    hillside: {region: us-east}
    market: {region: us-west}
    riverside: {region: asia, uplink: 10 Mbit/s}
