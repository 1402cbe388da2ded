"""The parts of a node, as `Ring`, `Graph`, `Star` and direct channels use them. Protocols see `Node`."""

import operator
from dataclasses import dataclass
from typing import Any

from firma_net.actors.config import Host, RunConfig
from firma_net.actors.mailbox import Channel, Mailbox
from firma_net.actors.model_state import ModelState
from firma_net.actors.rounds import Rounds
from firma_net.wire.message import UPDATE, WEIGHTS, Fields

MAX_CHANNEL_NAME = 64


@dataclass(frozen=True, slots=True)
class NodeContext:
    index: int
    config: RunConfig
    host: Host
    mailbox: Mailbox
    model: ModelState
    rounds: Rounds

    @property
    def is_star_client(self) -> bool:
        return self.config.topology.is_star_client(self.index, self.config.clients)

    def open_channel(self, name: str) -> Channel:
        if not isinstance(name, str) or not 0 < len(name) <= MAX_CHANNEL_NAME:
            raise ValueError(f"a channel's name is text of 1 to {MAX_CHANNEL_NAME} characters, not {name!r}")
        if not self.config.topology.communicates:
            raise ValueError(
                'a protocol whose topology is "none" sends nothing; set `topology` in its options'
            )
        return self.mailbox.channel(name)

    def checked_peer(self, peer: Any) -> int:
        nodes = self.config.topology.nodes(self.config.clients)
        if not hasattr(peer, "__index__") or peer not in nodes:
            raise ValueError(f"there is no node {peer!r}; they count from 0 to {nodes[-1]}")
        if peer == self.index:
            raise ValueError("a node cannot send to itself")
        return operator.index(peer)

    def checked_fields(self, fields: Fields) -> Fields:
        """The same mapping, with its weights or update as float32."""
        if "offset" in fields:
            raise ValueError("the field name 'offset' is taken; use another")
        for name in (WEIGHTS, UPDATE):
            if name in fields:
                fields[name] = self.model.as_float32(fields[name])
        return fields

    async def charge_coding(self, values: int) -> None:
        """Spend the time that the codec needs for so many values."""
        if self.config.coding_operations:
            await self.host.compute(values * self.config.coding_operations, self.rounds.current)
