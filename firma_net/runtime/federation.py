"""A scenario made ready to run: its data shared out, its model sized, its files read."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from firma_net.actors.mailbox import Mailbox, Transport
from firma_net.actors.node import Host, Node, Terms
from firma_net.data.load import load_shards
from firma_net.data.shards import Rows, Shards
from firma_net.errors import InputError
from firma_net.learning.profile import profile_model
from firma_net.learning.trainer import ModelProfile, Vector, Weights
from firma_net.network.clock import Clock
from firma_net.network.faults import Faults
from firma_net.network.model import Network
from firma_net.protocols.options import OptimizerOptions, Options
from firma_net.results.logs import Logs
from firma_net.results.recorder import Recorder, ShardFacts
from firma_net.results.records import RunInfo
from firma_net.scenario.model import Scenario
from firma_net.settings import SERVER
from firma_net.units import format_bytes
from firma_net.wire.coder import FrameCoder


@dataclass(frozen=True)
class Federation:
    scenario: Scenario
    shards: Shards
    profile: ModelProfile
    faults: Faults
    server_rates: tuple[float | None, float | None]  # None on a real network
    training: bool

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.shards.names, SERVER)

    def members(self, options: Options) -> Sequence[str]:
        """The nodes that run a protocol: only a star has the server."""
        return self.names if options.topology == "star" else self.shards.names

    def shared_size(self, options: Options) -> int:
        return self.profile.extractor_size + options.shares_head * self.profile.head_size

    def cut(self, options: Options, model: Vector) -> Weights:
        size = self.shared_size(options)
        return Weights(model[:size], model[size:])

    def recorder(self, options: Options, logs: Logs | None) -> Recorder:
        scenario, train, test = self.scenario, self.shards.train, self.shards.test
        plan = scenario.seed, scenario.rounds, scenario.target_accuracy
        heading = RunInfo(
            *(options.label, options.name, options.topology, *plan, *self.server_rates),
            trained=self.training,
            codec=options.codec.name if options.topology != "none" else None,
            learning_rate=options.learning_rate if isinstance(options, OptimizerOptions) else None,
            private_head=self.profile.head_layers if options.uses_head else (),
            pooled_majority_accuracy=self._majority_accuracy(slice(None), slice(None)),
        )
        samples = [
            ShardFacts(len(own), len(held), self._majority_accuracy(own, held))
            for own, held in zip(train.rows, test.rows, strict=True)
        ]
        return Recorder(heading, self.members(options), samples, logs)

    def _majority_accuracy(self, train_rows: Rows | slice, test_rows: Rows | slice) -> float | None:
        """Of always answering the commonest class of the training rows."""
        if not self.training or not len(labels := self.shards.train.y[train_rows]):
            return None
        return float(np.mean(self.shards.test.y[test_rows] == np.bincount(labels).argmax()))

    def node(self, index: int, options: Options, first: Weights, host: Host, transport: Transport) -> Node:
        scenario, codec = self.scenario, options.codec.build()
        coding = codec.operations if codec else 0.0
        buffers = [span for span in self.profile.buffers if span.stop <= self.shared_size(options)]
        terms = Terms(scenario.clients, scenario.rounds, scenario.seed, options.deadline, coding, buffers)
        post = Mailbox(transport, lambda: FrameCoder(codec, first.shared, buffers))
        return Node(index, terms, self._class_counts(index), first, host, post)

    def _class_counts(self, index: int) -> NDArray[np.int64]:
        if index == self.scenario.clients:
            return np.zeros(len(self.shards.classes), np.int64)
        return self.shards.class_counts(index)


def check_trainable(scenario: Scenario) -> None:
    stand_ins = {
        "model.parameters": scenario.model.parameters,
        "data.samples_per_client": scenario.data.samples_per_client,
    }
    if keys := [key for key, value in stand_ins.items() if value]:
        raise InputError(
            f"with {' and '.join(keys)} there is nothing to train; use estimate, or sweep --no-training"
        )


def prepare(scenario: Scenario, *, training: bool) -> Federation:
    """Raises InputError for whatever is wrong with the files that the scenario names."""
    if training:
        check_trainable(scenario)
    features = training or scenario.model.factory is not None
    shards = load_shards(scenario.data, scenario.clients, scenario.seed, features=features)
    names = (*shards.names, SERVER)
    faults = Faults(
        scenario.dropouts, scenario.churn, scenario.cuts, scenario.availability, names, scenario.seed
    )
    server_rates = Network(Clock(), scenario.network, names, scenario.seed).describe(scenario.clients)
    sizes = profile_model(scenario.model, shards)
    for options in scenario.protocols if not sizes.extractor_size else ():
        if not options.shares_head and options.topology != "none":
            raise InputError(
                f"{options.label} shares only the extractor, and this model is all head; "
                "add a layer before the head, or name a smaller head with model.private"
            )
    if scenario.model.private and not sizes.head_size:
        raise InputError(
            f"model.private would keep nothing private: {', '.join(scenario.model.private)} is frozen, "
            "so it never travels anyway; name layers that train"
        )
    if training:
        _check_memory(scenario.clients, sizes)
    return Federation(scenario, shards, sizes, faults, server_rates, training)


def _check_memory(clients: int, sizes: ModelProfile) -> None:
    parameters = sizes.extractor_size + sizes.head_size
    least = 2 * 4 * parameters * clients  # each client's float32 weights, and one frame or optimiser moment
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if least > memory:
        raise InputError(
            f"{clients:,} clients with {parameters:,} parameters each need over {format_bytes(least)} of "
            f"memory, and this machine has {format_bytes(memory)}; estimate gives their time and bytes"
        )
