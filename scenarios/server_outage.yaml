# The server is gone for two minutes. The star stands still, and the rings never notice.
# Take out `duration`, and it never comes back: FedAvg's run then ends there, and says so.

clients: 10
rounds: 20

data:
  source: digits
  partition: {kind: label-skew, primary_classes: 1}

protocols: [fedavg, fibfl++, fibfl-lean]

dropouts:
  - {node: server, at: 3 s, duration: 2 min}
