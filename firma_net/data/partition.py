"""Partitions pooled samples among clients. Each sample gets one owner, and each client at least one sample.

Training and test samples are split by the same class shares, so a client is tested on the distribution that
it trains on.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from firma_net.data.settings import PartitionSettings
from firma_net.data.shards import Rows
from firma_net.errors import InputError
from firma_net.streams import stream

PRIMARY, SECONDARY, OTHER = 0.55, 0.20, 0.03  # a client's class weights under label skew

Ints = NDArray[np.int64]


def group_rows(group: Ints, groups: int) -> tuple[Rows, ...]:
    """The rows of each group, ascending."""
    order = np.argsort(group, kind="stable")
    return tuple(np.split(order, np.cumsum(np.bincount(group, minlength=groups))[:-1]))


def assign_owners(
    partition: PartitionSettings, train_y: Ints, test_y: Ints, classes: int, clients: int, seed: int
) -> tuple[Ints, Ints]:
    """The owner of each training sample and of each test sample."""
    train_random, test_random = (
        stream(seed, "partition", partition.kind, part) for part in ("train", "test")
    )
    if partition.kind == "iid":
        train = train_random.permutation(len(train_y)) % clients
        test = test_random.permutation(len(test_y)) % clients
        return train, test
    train, test = np.empty_like(train_y), np.empty_like(test_y)
    main_class, largest = np.arange(clients) % classes, np.zeros(clients)
    by_class = group_rows(train_y, classes), group_rows(test_y, classes)
    for label, shares in enumerate(_class_shares(partition, classes, clients, seed)):
        train_rows, test_rows = by_class[0][label], by_class[1][label]
        train[train_rows] = _allocate(shares, len(train_rows), train_random)
        test[test_rows] = _allocate(shares, len(test_rows), test_random)
        expected = shares * len(train_rows)
        main_class[expected > largest] = label
        largest = np.maximum(largest, expected)
    _fill_empty(train, train_y, main_class, train_random)
    # A client that has to be given a test sample gets one of the class that it trains on most.
    pairs, counts = np.unique(train * classes + train_y, return_counts=True)
    pairs = pairs[np.lexsort((-counts, pairs // classes))]
    commonest = pairs[np.searchsorted(pairs // classes, np.arange(clients))] % classes
    _fill_empty(test, test_y, commonest, test_random)
    return train, test


def _class_shares(
    partition: PartitionSettings, classes: int, clients: int, seed: int
) -> Iterator[NDArray[np.float64]]:
    """Yields, for each class, the share of it that each client gets."""
    random = stream(seed, "partition", partition.kind, "shares")
    primary = partition.primary_classes or 0
    if primary > classes:
        raise InputError(f"data.partition.primary_classes is {primary}, but the data have {classes} classes")
    holders = _holders(partition.classes_per_client, classes, clients, random)
    for label in range(classes):
        if holders:
            weights = np.bincount(holders[label], minlength=clients).astype(np.float64)
        elif partition.alpha is not None:
            # Gamma(α) is Gamma(α + 1) · U^(1/α). In logarithms, a tiny α cannot leave all weights zero.
            logs = np.log(random.gamma(partition.alpha + 1, size=clients)) * partition.alpha
            logs -= random.exponential(size=clients)
            with np.errstate(over="ignore"):
                weights = np.exp((logs - logs.max()) / partition.alpha)
        else:
            place = (label - np.arange(clients) * primary) % classes
            weights = np.select([place < primary, place <= 2 * primary], [PRIMARY, SECONDARY], OTHER)
        yield weights / weights.sum()


def _holders(each: int | None, classes: int, clients: int, random: np.random.Generator) -> list[list[int]]:
    """For each class, its clients. Each client takes `each` classes from a shuffled deck of them all."""
    if not each:
        return []
    if not classes / clients <= each <= classes:
        raise InputError(
            f"data.partition.classes_per_client must be from {-(-classes // clients)} to {classes}, so that "
            f"{clients:,} clients hold all {classes:,} classes"
        )
    holders: list[list[int]] = [[] for _ in range(classes)]
    deck: list[int] = []
    for client in range(clients):
        hand = [deck.pop() for _ in range(min(each, len(deck)))]
        if len(hand) < each:  # the classes in its hand go to the bottom of the new deck
            deck = sorted(random.permutation(classes).tolist(), key=set(hand).__contains__, reverse=True)
            hand += [deck.pop() for _ in range(each - len(hand))]
        for label in hand:
            holders[label].append(client)
    return holders


def _allocate(shares: NDArray[np.float64], count: int, random: np.random.Generator) -> Ints:
    """Draws owners for `count` samples by systematic sampling, which rounds each share without bias."""
    points = (random.permutation(count) + random.random()) / max(count, 1)
    return np.searchsorted(np.cumsum(shares)[:-1], points, side="right")


def _fill_empty(owner: Ints, y: Ints, wanted: Ints, random: np.random.Generator) -> None:
    """Moves one sample from the largest shards to each empty client, of its `wanted` class if possible."""
    sizes = np.bincount(owner, minlength=len(wanted))
    empty = np.flatnonzero(sizes == 0)
    if not len(empty):
        return
    order = np.lexsort((random.random(len(owner)), owner))
    depth = np.arange(len(owner)) - (np.cumsum(sizes) - sizes)[owner[order]]
    spare = order[np.argsort(-depth, kind="stable")][: np.count_nonzero(depth)]  # every owner keeps one
    classes = int(max(y.max(), wanted.max())) + 1
    taken, served = np.zeros(len(spare), bool), np.zeros(len(empty), bool)
    for donors, recipients in zip(
        group_rows(y[spare], classes), group_rows(wanted[empty], classes), strict=True
    ):
        count = min(len(donors), len(recipients))
        owner[spare[donors[:count]]] = empty[recipients[:count]]
        taken[donors[:count]] = served[recipients[:count]] = True
    owner[spare[~taken][: np.count_nonzero(~served)]] = empty[~served]
