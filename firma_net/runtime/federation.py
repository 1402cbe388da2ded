"""A scenario made ready to run: its data shared out, its model sized, its files read."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firma_net.actors.config import RunConfig
from firma_net.actors.topology import TOPOLOGIES
from firma_net.data.load import load_shards
from firma_net.data.settings import DataSettings
from firma_net.data.shards import Shards
from firma_net.errors import InputError
from firma_net.learning.profile import profile_model
from firma_net.learning.saved_models import Card, card_of
from firma_net.learning.scoring import baseline
from firma_net.learning.settings import ModelSettings, TrainingSettings
from firma_net.learning.torch_trainer import TorchTrainer
from firma_net.learning.trainer import ModelProfile, Vector, Weights
from firma_net.learning.workers import Workers
from firma_net.network.clock import Clock
from firma_net.network.faults import Faults
from firma_net.network.geography import Geography
from firma_net.network.model import Network
from firma_net.protocols.options import OptimizerOptions, Options, RingOptions
from firma_net.protocols.ordering import nearest_order
from firma_net.results.logs import Logs
from firma_net.results.recorder import Recorder, ShardInfo
from firma_net.results.records import RunInfo
from firma_net.results.scores import mean_by_name
from firma_net.scenario.model import Scenario
from firma_net.settings import SERVER

MAX_CLASS_COUNTS = 10**8


@dataclass(frozen=True)
class Federation:
    scenario: Scenario
    shards: Shards
    profile: ModelProfile
    faults: Faults
    geography: Geography
    server_rates: tuple[float | None, float | None]  # None on a real network
    training: bool

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.shards.names, SERVER)

    def on_network_of(self, scenario: Scenario) -> "Federation":
        """The same data, model and faults, on `scenario`'s network."""
        geography, rates = _lay_out_network(scenario, self.names)
        return replace(self, scenario=scenario, geography=geography, server_rates=rates)

    def for_estimating(self, options: Options) -> "Federation":
        """Without samples and users' code, so that another process can take it."""
        bare = {"data": DataSettings(), "model": ModelSettings(), "training": TrainingSettings()}
        train, test = (replace(split, x=None, redraw=None) for split in (self.shards.train, self.shards.test))
        shards = replace(self.shards, train=train, test=test)
        return replace(
            self, scenario=self.scenario.model_copy(update=bare | {"protocols": (options,)}), shards=shards
        )

    def ring_order(self, options: Options) -> list[int]:
        """Empty unless the scenario lists the order, or leaves it to the network."""
        order = options.order if isinstance(options, RingOptions) else ""
        if isinstance(order, str):
            return nearest_order(self.geography) if order == "nearest" else []
        number = {name: client for client, name in enumerate(self.shards.names)}
        return [number[name] for name in order]

    def longest_latency(self, pairs: Iterable[tuple[int, int]]) -> float | None:
        """One way, of the paths between these nodes. None on a real network."""
        if self.server_rates[0] is None:
            return None
        return max((self.geography.path(*pair).latency for pair in pairs), default=0.0)

    def members(self, options: Options) -> Sequence[str]:
        """The nodes that run a protocol: only a star has the server."""
        return self.names[: len(TOPOLOGIES[options.topology].nodes(self.scenario.clients))]

    def split(self, options: Options, model: Vector) -> Weights:
        size = options.shared_size(self.profile)
        return Weights(model[:size], model[size:])

    def trainer(self, workers: Workers) -> AbstractContextManager[TorchTrainer]:
        scenario = self.scenario
        return workers.trainer(self.shards, scenario.model, scenario.training, scenario.seed)

    def config(self, options: Options) -> RunConfig:
        scenario, codec, size = self.scenario, options.codec.build(), options.shared_size(self.profile)
        return RunConfig(
            clients=scenario.clients,
            topology=replace(TOPOLOGIES[options.topology], relays=options.relays),
            seed=scenario.seed,
            rounds=scenario.rounds,
            duration=scenario.duration,
            evaluate_every=scenario.evaluation_interval,
            deadline=options.deadline,
            coding_operations=codec.operations if codec else 0.0,
            shared_size=size,
            buffers=[span for span in self.profile.buffers if span.stop <= size],
            names=self.shards.names,
            regions=self.geography.regions[:-1],
            ring_order=self.ring_order(options),
        )

    def recorder(self, options: Options, logs: Logs | None, site: int | None = None) -> Recorder:
        scenario, config = self.scenario, self.config(options)
        members = self.members(options)
        info = RunInfo(
            label=options.label,
            protocol=options.name,
            topology=options.topology,
            seed=scenario.seed,
            planned_rounds=scenario.rounds,
            duration=scenario.duration,
            **scenario.ranking,
            server_uplink=self.server_rates[0],
            server_downlink=self.server_rates[1],
            trained=self.training,
            codec=options.codec.name if config.topology.communicates else None,
            learning_rate=options.learning_rate if isinstance(options, OptimizerOptions) else None,
            private_head=self.profile.head_layers if options.uses_head else (),
            task=scenario.task,
            baseline_metrics=mean_by_name(self._baselines[:-1]),
            pooled_baseline_metrics=self._baselines[-1] if site is None else {},
            test_is_central=self.shards.test_is_central,
            notes=self.shards.notes,
            price_per_gigabyte=scenario.network.price,
            price_per_hour=scenario.compute.hourly_price(members if site is None else [members[site]]),
            ring_order=tuple(members[client] for client in config.ring_order),
        )
        shards = [
            ShardInfo(len(train), len(test), own.get("accuracy"))
            for train, test, own in zip(
                self.shards.train.rows, self.shards.test.rows, self._baselines, strict=False
            )
        ]
        evaluations = len(config.evaluation_times) or 1
        regions = self.geography.regions if self.geography.has_regions else None
        return Recorder(info, members, shards, logs, evaluations=evaluations, site=site, regions=regions)

    @cached_property
    def _baselines(self) -> list[dict[str, float]]:
        """For each client, and then for all rows pooled."""
        shards, everything = self.shards, slice(None)
        pairs: list[Any] = [*zip(shards.train.rows, shards.test.rows, strict=True), (everything, everything)]
        return [baseline(shards, train, test) if self.training else {} for train, test in pairs]

    def card(self, options: Options) -> Card:
        return card_of(options.label, self.shards, self.scenario.model, self.scenario.seed)

    def class_counts(self, index: int) -> NDArray[np.int64]:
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
    shards = load_shards(
        scenario.data, scenario.clients, scenario.seed, features=features, task=scenario.task
    )
    if scenario.clients * len(shards.classes) > MAX_CLASS_COUNTS:
        raise InputError(
            f"{scenario.clients:,} clients would each count {len(shards.classes):,} classes; "
            f"the limit for their product is {MAX_CLASS_COUNTS:,}"
        )
    names = (*shards.names, SERVER)
    faults = Faults(
        scenario.dropouts, scenario.churn, scenario.cuts, scenario.availability, names, scenario.seed
    )
    geography, rates = _lay_out_network(scenario, names)
    sizes = replace(profile_model(scenario.model, shards), batch_size=scenario.training.batch_size)
    for options in scenario.protocols if not sizes.extractor_size else ():
        if not options.sends_head and TOPOLOGIES[options.topology].communicates:
            raise InputError(
                f"{options.label} shares only the extractor, and this model is all head; "
                "add a layer before the head, or name a smaller head with model.private"
            )
    if scenario.model.private and not sizes.head_size:
        raise InputError(
            f"model.private would keep nothing private: {', '.join(scenario.model.private)} is frozen, "
            "so it never travels anyway; name layers that train"
        )
    return Federation(scenario, shards, sizes, faults, geography, rates, training)


def _lay_out_network(scenario: Scenario, names: Sequence[str]) -> tuple[Geography, tuple[float, float]]:
    """Where the nodes are, and the server's rates."""
    network = Network(Clock(), scenario.network, names, scenario.seed)
    *regions, servers_region = network.geography.regions
    if all(regions) and not servers_region and any(p.topology == "star" for p in scenario.protocols):
        raise InputError(
            "every client has a region, and the server has none, so all of a star's traffic would cross "
            f"between regions; say where it is, as in network.server.region: {regions[0]}"
        )
    return network.geography, network.describe(scenario.clients)
