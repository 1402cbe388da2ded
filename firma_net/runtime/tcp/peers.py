"""The peers file: where each node of a federation can be reached."""

import io
import ipaddress
import socket
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import Field, PlainValidator, ValidationError, model_validator
from ruamel.yaml import YAML

from firma_net.errors import InputError
from firma_net.scenario.draft import Draft
from firma_net.settings import NodeName, Settings, Text, UserPath, mistake_from, nearest
from firma_net.units import Seconds

LOOPBACK = "127.0.0.1"
FIRST_PORT = 7600
MAX_NODES = 1000


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def listen(self) -> socket.socket:
        try:
            family, *_, place = socket.getaddrinfo(*self, type=socket.SOCK_STREAM)[0]
            return socket.create_server(place, family=family)
        except OSError as error:
            raise InputError(
                f"cannot listen on {self}: {error.strerror}. Is this node running already? "
                "If peers reach it through another address, give its own as `listen` in the peers file"
            ) from None


def _read_address(value: object) -> Address:
    try:
        parts = urlsplit(f"//{text}" if (text := str(value).strip()) else "")
        if parts.hostname and parts.port and parts.netloc == text and parts.username is None:
            return Address(parts.hostname.encode("idna").decode(), parts.port)
    except ValueError:
        pass
    raise ValueError("expected host:port, such as 192.0.2.7:7600 or '[2001:db8::7]:7600'")


HostAndPort = Annotated[Address, PlainValidator(_read_address)]


class Place(Settings):
    address: HostAndPort = Field(description="Where peers reach the node.")
    listen: HostAndPort | None = Field(None, description="Where it listens, if not at `address`.")

    @model_validator(mode="before")
    @classmethod
    def _address_alone(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else {"address": given}


class Peers(Settings):
    nodes: dict[NodeName, Place] = Field(description="Each node's host:port.")
    keys: UserPath = Field(Path(), validate_default=True, description="The folder with this node's keys.")
    wait: Seconds = Field(600.0, gt=0, description="How long a node waits for peers to start.")
    own_data: bool = Field(False, description="Each site's data file holds its own rows alone.")
    classes: tuple[Text, ...] | None = Field(
        None, description="With own_data: all labels, for sites that lack some."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.classes and not self.own_data:
            raise ValueError("`classes` would do nothing: it goes with `own_data: true`")
        owners: dict[Address, str] = {}
        for name, place in self.nodes.items():
            if owners.setdefault(place.address, name) != name:
                raise ValueError(f"nodes {owners[place.address]} and {name} are both at {place.address}")
        return self

    @classmethod
    def read(cls, path: Path) -> Self:
        draft = Draft.read(path)
        mistakes = []
        try:
            peers = cls.model_validate(draft.data, context={"folder": path.parent})
        except ValidationError as error:
            mistakes = [mistake_from(each) for each in error.errors()]
        draft.report(mistakes, subject=f"the peers file {path}")
        return peers

    def places(self, names: Sequence[str], needed: Sequence[str]) -> dict[int, Place]:
        """The nodes' addresses, by index in `names`. Every node in `needed` must have one."""
        places = {find_node(name, names): place for name, place in self.nodes.items()}
        if missing := [name for name in needed if names.index(name) not in places]:
            raise InputError(f"the peers file has no address for node {', '.join(missing[:10])}")
        return places


def check_reachable(own: Place, everyone: Iterable[Place]) -> None:
    """Refuses a host name that resolves to loopback here while some peers are remote.

    Debian and Ubuntu resolve a machine's own name to 127.0.1.1, where no other machine can reach it.
    """
    host, port = own.address
    if own.listen or not (resolved := _loopback_address(host)) or host in (resolved, "localhost"):
        return
    if not all(_loopback_address(place.address.host) for place in everyone):
        raise InputError(
            f"on this machine {host} resolves to {resolved}, a loopback address, where its peers cannot "
            "reach it. In the peers file, give this node "
            f"{{address: '{own.address}', listen: '0.0.0.0:{port}'}}"
        )


def _loopback_address(host: str) -> str | None:
    try:
        address = str(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)[0][4][0])
    except OSError:
        return None
    return address if ipaddress.ip_address(address).is_loopback else None


def find_node(name: str, names: Sequence[str]) -> int:
    matches = [node for node in names if node == name] or [n for n in names if n.lower() == name.lower()]
    if len(matches) != 1:
        raise InputError(f"there is no node '{name}'; {nearest('' if name.isdigit() else name, names)}")
    return names.index(matches[0])


def peers_template(names: Sequence[str], own_data: bool) -> str:
    """A peers file with all nodes on loopback, so that nothing listens on the network until it is edited."""
    if len(names) > MAX_NODES:
        raise InputError(f"a real federation has at most {MAX_NODES:,} nodes, and this one {len(names):,}")
    nodes = {name: str(Address(LOOPBACK, FIRST_PORT + index)) for index, name in enumerate(names)}
    text = io.StringIO()
    text.write("# Put in each node's host:port, and give every site the same file.\n")
    content: dict[str, object] = {"nodes": nodes, "wait": "10 min"}
    if own_data:
        content["own_data"] = True
    YAML().dump(content, text)
    return text.getvalue()
