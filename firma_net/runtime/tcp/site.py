"""A federation as one site holds it: its own rows, and the terms on which it must agree with the others."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from firma_net.data import load
from firma_net.data.labels import positive_class
from firma_net.data.pool import number_classes, number_owners
from firma_net.data.shards import Shards, Split
from firma_net.errors import InputError
from firma_net.learning.profile import profile_model
from firma_net.network.faults import Faults
from firma_net.network.geography import Geography
from firma_net.runtime.federation import Federation, check_trainable, prepare
from firma_net.scenario.model import Scenario
from firma_net.settings import SERVER

Digests = dict[str, str]
_NO_ROWS = np.zeros(0, np.int64)


def node_names(scenario: Scenario, sites: Sequence[str] = ()) -> tuple[str, ...]:
    """The clients in their order, which for `sites` is that of a joint data file, and then the server."""
    if not (sites := [name for name in sites if name != SERVER]):
        return (*(load.client_names(scenario.data) or map(str, range(scenario.clients))), SERVER)
    names = number_owners(np.array(sites), "the sites")[0]
    if len(names) != scenario.clients:
        raise InputError(f"the scenario has {scenario.clients} clients, but {len(names)} sites are named")
    return (*names, SERVER)


def share_of_joint_data(scenario: Scenario, node: int) -> tuple[Federation, Digests]:
    """Every site reads the same data, and keeps its own rows."""
    federation = prepare(scenario, training=True)
    shards, data = federation.shards, scenario.data
    agreed = data.model_dump(mode="json", exclude={"source", "folder", "test", "tokenizer"})
    if data.partition or data.tables:  # who owns a row, or how a table is scaled, depends on all rows
        parts = (part for split in (shards.train, shards.test) for part in (split.x, split.y))
        agreed["rows"] = [hashlib.sha256(np.ascontiguousarray(part).data).hexdigest() for part in parts]
    load.forget_samples()  # they include the others' rows
    own = replace(shards, train=_only(shards.train, node), test=_only(shards.test, node))
    federation = replace(federation, shards=own, server_rates=(None, None))
    return federation, _digests(federation, agreed)


def own_data(
    scenario: Scenario, names: Sequence[str], node: int, classes: Sequence[str] | None
) -> tuple[Federation, Digests]:
    """The scenario's data are this site's rows alone. The server's file only shows a sample's shape."""
    check_trainable(scenario)
    data = scenario.data
    if (
        scenario.task != "classification"
        or data.label_groups
        or scenario.training.class_weights == "balanced"
    ):
        raise InputError(
            "with `own_data`, the task must be classification, with no label_groups and no balanced "
            "class_weights, since the sites would have to agree on statistics of their labels"
        )
    if not data.arrays or not data.partition or data.partition.kind != "iid":
        raise InputError(
            "with `own_data`, data.source must be an .npz file with no client_train and no partition. "
            "A table will not do: each site would scale its columns and number its categories in its own way"
        )
    shards = load.load_shards(data, 1, scenario.seed)
    known = _in_order(classes) if classes else shards.classes
    if unknown := set(shards.classes) - set(known):
        raise InputError(f"{data.source} has the label '{min(unknown)}', which the peers file's classes lack")
    places = np.array([known.index(name) for name in shards.classes])

    def spread(split: Split) -> Split:
        rows = tuple(split.rows[0] if client == node else _NO_ROWS for client in range(scenario.clients))
        return _only(Split(split.x, places[split.y], rows), node)

    shards = replace(
        shards,
        names=tuple(names[:-1]),
        classes=known,
        positive=positive_class(known, data.positive),
        train=spread(shards.train),
        test=spread(shards.test),
    )
    schedule = scenario.dropouts, scenario.churn, scenario.cuts, scenario.availability
    faults = Faults(*schedule, node_names(scenario), scenario.seed)
    geography = Geography(scenario.network, names, scenario.seed)
    profile = replace(profile_model(scenario.model, shards), batch_size=scenario.training.batch_size)
    federation = Federation(scenario, shards, profile, faults, geography, (None, None), training=True)
    return federation, _digests(federation, "each site's own")


def _in_order(classes: Sequence[str]) -> tuple[str, ...]:
    """As a joint data file would number them."""
    numeric = all(name.removeprefix("-").isdecimal() for name in classes)
    labels = np.array(classes).astype(np.int64 if numeric else str)
    return number_classes(np.repeat(labels, 2), "the peers file's classes")[0]


def _only(split: Split, node: int) -> Split:
    assert split.x is not None
    if node == len(split.rows):  # the server gets blank samples, on which its model is built
        blank = np.zeros((2, *split.x.shape[1:]), split.x.dtype)
        target = None if split.target is None else np.zeros((2, *split.target.shape[1:]), split.target.dtype)
        return Split(blank, np.zeros(2, np.int64), (_NO_ROWS,) * node, target)
    own = split.rows[node]
    rows = tuple(np.arange(len(own)) if client == node else _NO_ROWS for client in range(len(split.rows)))
    return Split(split.x[own], split.y[own], rows, None if split.target is None else split.target[own])


def _digests(federation: Federation, data: object) -> Digests:
    """A digest of each part of the scenario that decides what nodes do. A file counts by its content."""
    scenario, shards = federation.scenario, federation.shards
    parts = scenario.model_dump(mode="json", exclude={"name", "data", "network", "compute", "sweep"})
    for section, key in (
        (parts["model"], "factory"),
        (parts["training"], "loss"),
        *((entry, "name") for entry in parts["protocols"]),
    ):
        file, _, function = (section.get(key) or "").rpartition(":")
        section[key] = _lines(Path(file)), function
    if scenario.availability:
        parts["availability"]["file"] = _lines(scenario.availability.file)
    parts |= {
        "failure_timeout": scenario.network.failure_timeout,
        "ring order": [order for order in map(federation.ring_order, scenario.protocols) if order],
        "data": data,
        "node names": shards.names,
        "classes": shards.classes,
        "sample shape": _sample(shards),
        "model size": [federation.profile.extractor_size, federation.profile.head_size],
    }
    return {
        key: hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:32]
        for key, part in parts.items()
    }


def _sample(shards: Shards) -> object:
    assert shards.train.x is not None
    return shards.sample_shape, shards.train.x.dtype.name


def _lines(path: Path) -> list[str]:
    return [line.hex() for line in path.read_bytes().splitlines()] if path.is_file() else []
