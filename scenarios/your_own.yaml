# Your own table, model and protocol. This scenario runs the two Python files that it names.
#
#   firma-net simulate scenarios/your_own.yaml

rounds: 20
target_accuracy: 65%

data:
  source: data/clinics.csv   # synthetic patients
  label: risk
  client_column: clinic      # each clinic is a client, numbered from 0 in order of name
  ignore: [patient]

model: {factory: "examples/net.py:make"}
training: {batch_size: 16}

protocols:
  - fedavg
  - name: examples/dpsgd.py:dpsgd
    edges: [[0, 1], [1, 2], [2, 3], [0, 2]]
  - local
