"""When nodes are offline and links are cut: the settings, and the schedules that follow from them."""

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from math import inf
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from firma_net.errors import InputError
from firma_net.network.availability import TimeSpan, read_availability
from firma_net.network.settings import OR_ONE_WORD, NodePair
from firma_net.settings import SERVER, NodeName, Settings, UserFile
from firma_net.streams import stream
from firma_net.units import TIME, Seconds

PositiveSeconds = Annotated[Seconds, Field(gt=0)]


class TimedFault(Settings):
    at: Seconds = Field(description="When it begins, in simulated time.")
    duration: PositiveSeconds | None = Field(None, description="How long it lasts; without one, for good.")

    @property
    def interval(self) -> TimeSpan:
        return self.at, inf if self.duration is None else self.at + self.duration


class Dropout(TimedFault):
    node: NodeName = Field(description="The client that goes offline, or server.")


class Cut(TimedFault):
    between: NodePair | None = Field(None, description="Two nodes that cannot reach each other.")
    groups: tuple[tuple[NodeName, ...], ...] | None = Field(
        None, description="Groups that cannot reach each other; the nodes not named form one more."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.between is None) == (self.groups is None):
            raise ValueError("expected either `between: [0, 5]` or `groups: [[0, 1], [2, 3]]`")
        if self.groups is not None and not (self.groups and all(self.groups)):
            raise ValueError("every group needs a node, as in `groups: [[0, 1], [2, 3]]`")
        for name, times in Counter(name for group in self.groups or () for name in group).items():
            if times > 1:
                raise ValueError(f"node {name} is named twice; it can be in one group only")
        return self


class Churn(Settings):
    online: PositiveSeconds = Field(description="Mean time for which a client stays online.")
    offline: PositiveSeconds = Field(description="Mean time for which it stays away.")


class Availability(Settings):
    model_config = OR_ONE_WORD

    file: UserFile = Field(description="A table of node, online_from_s and online_until_s.")
    unit: Annotated[str, BeforeValidator(TIME.read_unit)] | None = Field(
        None, description="Unit of the file's times, if its headings state none."
    )
    repeat: PositiveSeconds | None = Field(
        None, description="Start the file again after this long; else a node's last interval is its last."
    )
    deal: bool = Field(
        False, description="Deal the file's devices to the clients in turn, whatever their names."
    )

    @model_validator(mode="before")
    @classmethod
    def _file_alone(cls, given: Any) -> Any:
        return {"file": given} if isinstance(given, str | Path) else given


@dataclass(frozen=True)
class Partition:
    """A scheduled cut. `sides` maps node indices to their side of it.

    `rest` is the side of all other nodes, or None if those can still reach everyone.
    """

    start: float
    end: float
    description: str
    sides: Mapping[int, int]
    rest: int | None

    def separates(self, first: int, second: int) -> bool:
        one, other = self.sides.get(first, self.rest), self.sides.get(second, self.rest)
        return one is not None and other is not None and one != other


class Faults:
    def __init__(
        self,
        dropouts: Iterable[Dropout],
        churn: Churn | None,
        cuts: Iterable[Cut],
        availability: Availability | None,
        names: Sequence[str],
        seed: int,
    ) -> None:
        self._churn, self._availability, self._names, self._seed = churn, availability, names, seed
        self._dropouts: dict[str, list[TimeSpan]] = {}
        for dropout in sorted(dropouts, key=lambda dropout: dropout.interval):
            self._dropouts.setdefault(dropout.node, []).append(dropout.interval)
        index = {name: node for node, name in enumerate(names)}
        self.cuts = [_partition(cut, index) for cut in sorted(cuts, key=lambda cut: cut.interval)]
        self._online = _match(availability, names) if availability else {}

    def files(self) -> list[Path]:
        return [self._availability.file] if self._availability else []

    def outages(self, node: int) -> Iterator[TimeSpan]:
        """Yields the node's outages in order, without overlap. A permanent one ends at infinity."""
        name = self._names[node]
        sources: list[Iterable[TimeSpan]] = [self._dropouts.get(name, ())]
        if self._churn and name != SERVER:
            sources.append(self._churned(self._churn, name))
        if self._availability and name in self._online:
            sources.append(_gaps(self._online[name], self._availability.repeat))
        return _merged(heapq.merge(*sources))

    def _churned(self, churn: Churn, name: str) -> Iterator[TimeSpan]:
        rng, end = stream(self._seed, "churn", name), 0.0
        while True:
            start = end + rng.exponential(churn.online)
            end = start + rng.exponential(churn.offline)
            yield start, end


def _partition(cut: Cut, index: Mapping[str, int]) -> Partition:
    groups = cut.groups or [[name] for name in cut.between or ()]
    sides = {index[name]: side for side, group in enumerate(groups) for name in group}
    labels = [", ".join(group) if len(group) <= 4 else f"{len(group)} nodes" for group in groups]
    start, end = cut.interval
    if cut.between:
        return Partition(start, end, description=f"link {' – '.join(labels)}", sides=sides, rest=None)
    if others := [name for name, node in index.items() if node not in sides]:
        labels.append(", ".join(others) if len(others) <= 4 else "the rest")
    return Partition(start, end, description=f"partition {' | '.join(labels)}", sides=sides, rest=len(groups))


def _match(availability: Availability, names: Sequence[str]) -> dict[str, list[TimeSpan]]:
    online = read_availability(availability.file, availability.unit)
    matched = {SERVER: online.pop(SERVER)} if SERVER in online else {}
    devices = list(online.values())
    for client, name in enumerate(names[:-1]):
        if availability.deal and devices:
            matched[name] = devices[client % len(devices)]
        elif name.lower() in online:
            matched[name] = online[name.lower()]
        else:
            raise InputError(
                f"{availability.file} has no intervals for client {name}; add some, or set "
                f"`availability.deal: true` to deal its {len(devices)} devices to the clients in turn"
            )
    return matched


def _merged(intervals: Iterable[TimeSpan]) -> Iterator[TimeSpan]:
    """Merges intervals that touch or overlap, and drops empty ones. They must be sorted by start."""
    start = end = 0.0
    for next_start, next_end in intervals:
        if next_start > end:
            if end > start:
                yield start, end
            start = next_start
        end = max(end, next_end)
        if end == inf:
            break
    if end > start:
        yield start, end


def _gaps(online: list[TimeSpan], period: float | None) -> Iterator[TimeSpan]:
    """Yields the offline intervals between the `online` ones, which repeat every `period` if one is given."""
    periods = list(
        _merged((start, min(end, period or inf)) for start, end in online if start < (period or inf))
    )
    if periods == [(0, period)]:
        return
    since = 0.0
    for loop in count() if period and periods else [0]:
        for start, end in periods:
            offset = loop * (period or 0)
            if offset + start > since:
                yield since, offset + start
            since = (loop + 1) * end if end == period else offset + end
    yield since, inf
