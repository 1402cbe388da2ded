# Four depots fine-tune distilgpt2 on their own repair notes, which are generated from a few templates.
# It needs the extra (pip install 'firma-net[text]'), and downloads 350 MB once.
#
#   firma-net simulate scenarios/text.yaml

name: Fine-tuning on repair notes
task: next-token
rounds: 3

data:
  source: data/repair_notes.csv
  text: note
  tokenizer: distilbert/distilgpt2
  client_column: depot

model: {factory: "examples/lora.py:make"}
training: {batch_size: 8, optimizer: adamw, learning_rate: 0.005}

protocols: [fedavg, rdfl]

network: {preset: cable}
