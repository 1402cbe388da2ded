"""From a protocol's entry in a scenario to its function and its checked options."""

import functools
import inspect
import typing
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationInfo

from firma_net.actors.node import Node
from firma_net.actors.topology import TOPOLOGIES
from firma_net.errors import InputError
from firma_net.protocols.butterfly import ButterflyOptions, butterfly
from firma_net.protocols.dpsgd import DpsgdOptions, dpsgd
from firma_net.protocols.fedavg import FedAvgOptions, FedRepOptions, FineTunedOptions, fedavg
from firma_net.protocols.fedbuff import FedBuffOptions, fedbuff
from firma_net.protocols.fibfl import FibflOptions, FibflPlusOptions, FibflPlusPlusOptions, fibfl
from firma_net.protocols.gossip import GossipOptions, gossip
from firma_net.protocols.hierfavg import HierFavgOptions, hierfavg
from firma_net.protocols.lean import LeanOptions
from firma_net.protocols.local import LocalOptions, local
from firma_net.protocols.options import Options
from firma_net.protocols.rdfl import RdflOptions, rdfl
from firma_net.settings import nearest, resolve_function
from firma_net.user_code import code_version, load_function


@dataclass(frozen=True)
class Definition:
    function: Callable[[Node, Any], Coroutine[Any, Any, None]]
    options: type[Options]
    summary: str = ""  # for a reader who does not know it, and true under any options


BUILT_IN: Mapping[str, Definition] = {
    "local": Definition(local, LocalOptions, "each client trains alone, and sends nothing"),
    "fedavg": Definition(fedavg, FedAvgOptions, "a server averages the clients' changes in every round"),
    "fedavg-ft": Definition(
        fedavg,
        FineTunedOptions,
        "a server averages whole models, and each client then fits the last layer to its own data",
    ),
    "fedrep": Definition(
        fedavg,
        FedRepOptions,
        "a server averages what clients learn when they train their last layer and the rest in turn",
    ),
    "fedbuff": Definition(
        fedbuff, FedBuffOptions, "a server steps as soon as a few clients have replied, and waits for nobody"
    ),
    "hierfavg": Definition(
        hierfavg, HierFavgOptions, "one client in each region averages it, and a server averages the regions"
    ),
    "dpsgd": Definition(
        dpsgd, DpsgdOptions, "no server: each client averages with its neighbours on a graph, in every round"
    ),
    "gossip": Definition(
        gossip,
        GossipOptions,
        "no server and no rounds: each client pushes to a neighbour, and merges what has arrived",
    ),
    "butterfly": Definition(
        butterfly,
        ButterflyOptions,
        "no server: each client averages one slice of the weights for all the others",
    ),
    "rdfl": Definition(
        rdfl, RdflOptions, "no server: each client blends its model evenly with its two neighbours' on a ring"
    ),
    "fibfl": Definition(
        fibfl,
        FibflOptions,
        "no server: each client blends with its two neighbours on a ring, by Fibonacci weights",
    ),
    "fibfl+": Definition(
        fibfl, FibflPlusOptions, "fibfl, with more weight on the neighbour that trains better"
    ),
    "fibfl++": Definition(
        fibfl,
        FibflPlusPlusOptions,
        "fibfl+, with several exchanges a round, a ring ordered by the data, and a warm-up",
    ),
    "fibfl-lean": Definition(fibfl, LeanOptions, "fibfl, on a ring whose order changes from round to round"),
}


def resolve_name(name: object, info: ValidationInfo) -> str:
    """A built-in protocol's own spelling, or `file.py:function` with an absolute path."""
    text = str(name).strip()
    if text.lower() in BUILT_IN:
        return text.lower()
    if ":" in text or text.endswith(".py"):
        return resolve_function(text, info)
    raise ValueError(f"no such protocol; {nearest(text, [*BUILT_IN, 'file.py:function'])}")


def definition(name: str) -> Definition:
    """The protocol of a resolved name. A user's file is run, and again whenever it has changed."""
    if name in BUILT_IN:
        return BUILT_IN[name]
    return _users_protocol(name, code_version(name))


@functools.lru_cache(maxsize=32)
def _users_protocol(name: str, version: object) -> Definition:
    function = load_function(name)
    parameters = list(inspect.signature(function).parameters)
    if not inspect.iscoroutinefunction(function) or len(parameters) != 2:
        raise InputError(f"a protocol is written `async def {function.__name__}(node, options)`")
    options = typing.get_type_hints(function).get(parameters[1], Options)
    if not (isinstance(options, type) and issubclass(options, Options)):
        raise InputError(f"`{parameters[1]}` must be annotated with a subclass of firma_net.Options")
    if options.topology not in TOPOLOGIES:
        raise InputError(f"no topology '{options.topology}'; {nearest(options.topology, TOPOLOGIES)}")
    return Definition(function, options)
