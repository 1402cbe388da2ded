"""The `network` and `compute` sections, and the parameters that they give each node."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from firma_net.network.parameters import (
    DEVICE_PRESETS,
    LINK_PRESETS,
    MAX_LOSS,
    Delay,
    DevicePreset,
    Distribution,
    Downlink,
    LinkParameter,
    LinkPreset,
    PacketLoss,
    Presets,
    Speed,
    TraceFile,
    TraceFiles,
    Uplink,
    uniform_draw,
)
from firma_net.settings import SERVER, Caseless, NodeName, Settings, UserFile, nearest
from firma_net.units import SIZE, TIME, DollarsPerGigabyte, DollarsPerHour, Seconds, quantity_or


def _two_nodes(nodes: tuple[str, ...]) -> tuple[str, ...]:
    if len(nodes) != 2 or nodes[0] == nodes[1]:
        raise ValueError("expected two different nodes, such as [0, 5]")
    return nodes


OR_ONE_WORD = ConfigDict(json_schema_extra={"type": ["object", "string"]})
NodePair = Annotated[tuple[NodeName, ...], AfterValidator(_two_nodes)]
Region = Annotated[
    str,
    BeforeValidator(lambda name: str(name) if type(name) is int else name),
    AfterValidator(lambda name: name.strip().lower()),
    Field(min_length=1),
]
MAX_STREAMS = 1024


class ParameterSection(Settings):
    """A section whose parameters a preset may supply. One left at None is taken from the next layer."""

    model_config = OR_ONE_WORD
    presets: ClassVar[Presets] = LINK_PRESETS
    step: ClassVar[float] = (5**0.5 - 1) / 2

    @model_validator(mode="before")
    @classmethod
    def _leave_room_for_preset(cls, given: Any) -> Any:
        if isinstance(given, str):
            is_speed = "speed" in cls.model_fields and "flop" in given.lower()
            given = {"speed" if is_speed else "preset": given}
        if isinstance(given, Mapping) and given.get("preset") is not None:
            parameters = dict.fromkeys(next(iter(cls.presets.values())))
            if all(given.get(key) is not None for key in parameters):
                raise ValueError(
                    f"the preset would do nothing beside {', '.join(parameters)}; leave some out"
                )
            return {**parameters, **given}
        if isinstance(given, Mapping) and given.get("latency_matrix") is not None:
            return {"latency": 0, **given}
        return given

    def parameter(self, key: str, node: int, seed: int) -> LinkParameter | None:
        """The parameter's own value in this section, or else the name of the node's preset."""
        parameter: LinkParameter | None = getattr(self, key)
        preset: str | dict[str, float] | None = getattr(self, "preset", None)
        if parameter is not None:
            return parameter
        if isinstance(preset, dict):
            # A low-discrepancy sequence keeps any number of clients near the shares, and mixes neighbours.
            offset = uniform_draw(seed, "preset", type(self).__name__)  # renaming a section changes its draws
            place = (offset + node * self.step) % 1 * sum(preset.values())
            names = sorted(preset)
            ends = accumulate(preset[name] for name in names)
            return next((name for name, end in zip(names, ends, strict=True) if place < end), names[-1])
        default = type(self).model_fields[key].default
        return preset or default


def draw(
    layers: Sequence[ParameterSection | None], key: str, node: int, name: str, seed: int
) -> float | TraceFile:
    """A node's parameter, from the first layer that sets it."""
    for layer in layers:
        parameter = layer.parameter(key, node, seed) if layer else None
        if layer is None or parameter is None:
            continue
        if isinstance(parameter, str):
            return layer.presets[parameter][key]
        if isinstance(parameter, TraceFiles):
            return parameter.files[0 if name == SERVER else node % len(parameter.files)]
        if isinstance(parameter, Distribution):
            parameter = parameter.quantile(uniform_draw(seed, key, name))
        return min(parameter, MAX_LOSS) if key == "loss" else parameter
    return 0.0


class PathParameters(ParameterSection):
    latency: Delay = Field(None, description="One-way delay.")
    jitter: Delay = Field(None, description="Standard deviation of a message's delay.")
    loss: PacketLoss = Field(None, description="Share of packets lost, and sent again.")


class PairSettings(PathParameters):
    between: NodePair = Field(description="The two nodes whose path this is, in both directions.")


class NodeLink(PathParameters):
    preset: LinkPreset = Field(None, description="Typical values for the keys not given here.")
    uplink: Uplink = Field(None, description="Rate at which the node can send.")
    downlink: Downlink = Field(None, description="Rate at which the node can receive.")
    region: Region | None = Field(None, description="The region that the node is in.")


class ServerLink(NodeLink):
    uplink: Uplink = Field(100e6, description="Rate at which the server can send.")
    downlink: Downlink = Field(100e6, description="Rate at which the server can receive.")


class RegionLinks(ParameterSection):
    uplink: Uplink = Field(None, description="Rate that all traffic out of the region shares.")
    downlink: Downlink = Field(None, description="Rate that all traffic into the region shares.")

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, given: Any) -> Any:
        if isinstance(given, str):
            raise ValueError("expected its links, as in {uplink: 1 Gbit/s, downlink: fibre}")
        return {} if given is None else given


class MatrixSettings(Settings):
    file: UserFile = Field(description="A JSON or CSV table of delays between regions.")
    times: Annotated[Literal["round-trip", "one-way"], Caseless] = Field(
        description="What the table measures: round-trip or one-way."
    )
    unit: Annotated[Literal["ms", "s", "us"], Caseless] = Field(
        "ms", description="Unit of the table's numbers."
    )
    regions: tuple[Region, ...] = Field(
        (), description="Regions dealt to the clients in turn, the first to the server; by default all."
    )


def _move_server(given: Any) -> Any:
    """Moves an entry for the server from `nodes` to `server`. Giving both is a mistake."""
    nodes = given.get("nodes") if isinstance(given, Mapping) else None
    for name in nodes if isinstance(nodes, Mapping) else ():
        if str(name).lower() == SERVER and nodes:
            if given.get(SERVER) is not None:
                raise ValueError("the server has settings both in `server` and in `nodes`; keep `server`")
            return {**given, SERVER: nodes[name], "nodes": {n: nodes[n] for n in nodes if n != name}}
    return given


class NetworkSettings(ParameterSection):
    preset: LinkPreset = Field(
        None,
        description=f"Typical values for the keys not given: {', '.join(LINK_PRESETS)}, or shares of them.",
    )
    uplink: Uplink = Field(20e6, description="Rate at which each client can send.")
    downlink: Downlink = Field(100e6, description="Rate at which each client can receive.")
    latency: Delay = Field(0.02, description="One-way delay of each client's link; a path crosses two links.")
    jitter: Delay = Field(0.0, description="Standard deviation of that delay, for each message.")
    loss: PacketLoss = Field(0.0, description="Share of packets lost on each client's link, and sent again.")
    queue: Annotated[float | Literal["fq_codel"], *quantity_or("fq_codel", TIME)] = Field(
        0.1, description="Each link's queue: first in, first out and so long, or fq_codel."
    )
    window: Annotated[float | Literal["unlimited"], *quantity_or("unlimited", SIZE)] = Field(
        2.8e6, description="The most that socket buffers let one connection have in flight."
    )
    streams: int = Field(1, ge=1, le=MAX_STREAMS, description="Parallel connections for each pair of nodes.")
    server: ServerLink = Field(default_factory=ServerLink, description="The server's own link.")
    nodes: dict[NodeName, NodeLink] = Field({}, description="Links of single nodes, by number or name.")
    links: tuple[PairSettings, ...] = Field(
        (), description="Latency, jitter and loss of a pair's whole path."
    )
    latency_matrix: MatrixSettings | None = Field(None, description="Measured delays between regions.")
    regions: dict[Region, RegionLinks] = Field({}, description="Regions by name, and their shared links.")
    price: DollarsPerGigabyte | None = Field(
        None, description="Of what leaves a node; where there are regions, of what leaves a region."
    )
    failure_timeout: Seconds = Field(5.0, gt=0, description="Silence after which a peer counts as gone.")

    _server_once = model_validator(mode="before")(_move_server)

    @model_validator(mode="after")
    def _check(self) -> Self:
        seen = set()
        for first, second in (sorted(link.between) for link in self.links):
            if (first, second) in seen:
                raise ValueError(f"`links` names the pair [{first}, {second}] twice")
            seen.add((first, second))
        for name, node in ((SERVER, self.server), *self.nodes.items()):
            if self.regions and not self.latency_matrix and node.region not in (None, *self.regions):
                hint = nearest(str(node.region), self.regions)
                raise ValueError(f"node {name} is in '{node.region}', which `regions` does not list; {hint}")
        return self

    def files(self) -> list[Path]:
        """The trace files that the section reads."""
        layers = self, self.server, *self.nodes.values(), *self.regions.values()
        parameters = [getattr(layer, key) for layer in layers for key in ("uplink", "downlink")]
        files = [
            file.path
            for parameter in parameters
            if isinstance(parameter, TraceFiles)
            for file in parameter.files
        ]
        if self.latency_matrix:
            files.append(self.latency_matrix.file)
        return list(dict.fromkeys(files))

    def node_parameter(self, key: str, node: int, name: str, seed: int) -> float | TraceFile:
        return draw([self.server] if name == SERVER else [self.nodes.get(name), self], key, node, name, seed)


class Device(ParameterSection):
    presets: ClassVar[Presets] = DEVICE_PRESETS
    step: ClassVar[float] = 2**0.5 - 1  # not the links' step, so that the two mixes are independent

    preset: DevicePreset = Field(None, description="A typical device, if no speed is given.")
    speed: Speed = Field(None, description="Operations a second that the node sustains.")
    price: DollarsPerHour | None = Field(None, description="Of the node, for as long as the run lasts.")


class ServerDevice(Device):
    speed: Speed = Field(
        DEVICE_PRESETS["workstation"]["speed"], description="Operations a second; a workstation's by default."
    )


class ComputeSettings(Device):
    preset: DevicePreset = Field(
        None, description=f"A typical device, if no speed is given: {', '.join(DEVICE_PRESETS)}, or shares."
    )
    speed: Speed = Field(10e9, description="Operations a second that each client sustains.")
    price: DollarsPerHour | None = Field(
        None, description="Of each node, a server too, for as long as the run lasts."
    )
    server: ServerDevice = Field(default_factory=ServerDevice, description="The server's own processor.")
    nodes: dict[NodeName, Device] = Field({}, description="Speeds of single nodes, by number or name.")

    _server_once = model_validator(mode="before")(_move_server)

    def speeds(self, names: Sequence[str], seed: int) -> list[float]:
        """FLOP/s of each node."""
        drawn = (
            draw([self.server] if name == SERVER else [self.nodes.get(name), self], "speed", node, name, seed)
            for node, name in enumerate(names)
        )
        return [speed for speed in drawn if isinstance(speed, float)]

    def hourly_price(self, names: Sequence[str]) -> float | None:
        """Dollars an hour for these nodes together. None if no node has a price, whether listed or not."""
        devices = {**self.nodes, SERVER: self.server}
        prices = {name: device.price for name, device in devices.items() if device.price is not None}
        if self.price is None and not prices:
            return None
        return sum(prices.get(name, self.price or 0.0) for name in names)
