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


BUILT_IN: Mapping[str, Definition] = {
    "local": Definition(local, LocalOptions),
    "fedavg": Definition(fedavg, FedAvgOptions),
    "fedavg-ft": Definition(fedavg, FineTunedOptions),
    "fedrep": Definition(fedavg, FedRepOptions),
    "fedbuff": Definition(fedbuff, FedBuffOptions),
    "hierfavg": Definition(hierfavg, HierFavgOptions),
    "dpsgd": Definition(dpsgd, DpsgdOptions),
    "gossip": Definition(gossip, GossipOptions),
    "butterfly": Definition(butterfly, ButterflyOptions),
    "rdfl": Definition(rdfl, RdflOptions),
    "fibfl": Definition(fibfl, FibflOptions),
    "fibfl+": Definition(fibfl, FibflPlusOptions),
    "fibfl++": Definition(fibfl, FibflPlusPlusOptions),
    "fibfl-lean": Definition(fibfl, LeanOptions),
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
