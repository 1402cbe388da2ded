"""How far each protocol's default learning rate lies from its best, on seeds that no other table uses.

Usage: python benchmarks/default_rates.py [PROTOCOL ...]

It tries the default and its two neighbours among RATES, and goes on until the best has a worse rate on
each side.
"""

import sys

import pandas as pd

import firma_net
from firma_net.protocols.catalogue import BUILT_IN

RATES = [0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2]
SEED_OF_PARTITION = {"label-skew": 100, "dirichlet": 200}
SAMPLES = {"digits": None, "mnist": 12_000, "fashion-mnist": 12_000, "cifar10": 12_000}
DIGITS_SEEDS = 3  # its test set is small, and its runs are quick


def measure(protocol, rates):
    """Accuracy in %, with a row for each rate and a column for each data set."""
    rows = []
    for source, samples in SAMPLES.items():
        for partition, seed in SEED_OF_PARTITION.items():
            data = {"source": source, "samples": samples, "partition": partition}
            results = firma_net.sweep(
                {"seed": seed, "data": data, "protocols": [protocol]},
                {"protocols.0.learning_rate": rates},
                seeds=DIGITS_SEEDS if source == "digits" else 1,
            )
            for run in results.runs:
                rate = run.varied["protocols.0.learning_rate"]
                rows.append({"data": source, "rate": rate, "accuracy": 100 * run.history[-1].accuracy})
    return pd.DataFrame(rows).pivot_table("accuracy", "rate", "data")


def around(rate):
    place = RATES.index(rate)
    return RATES[max(place - 1, 0) : place + 2]


for protocol in sys.argv[1:] or BUILT_IN:
    default = BUILT_IN[protocol].options(name=protocol).learning_rate
    table = measure(protocol, around(default))
    while untried := [rate for rate in around(table.mean(axis=1).idxmax()) if rate not in table.index]:
        table = pd.concat([table, measure(protocol, untried)]).sort_index()
    table = table.assign(mean=table.mean(axis=1), shortfall=(table.max() - table).mean(axis=1))
    print(f"\n{protocol}, whose default is {default}", flush=True)
    print(table.round(2).rename(index=str).to_string(), flush=True)
