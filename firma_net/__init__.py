"""Federated learning on a ring or a star: accuracy beside simulated time and bytes on the wire."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from firma_net.actors.allreduce import all_reduce
    from firma_net.actors.butterfly import Butterfly
    from firma_net.actors.graph import Graph
    from firma_net.actors.node import Node
    from firma_net.actors.ring import Ring
    from firma_net.actors.star import Star
    from firma_net.errors import InputError, RunError
    from firma_net.learning.prediction import predict
    from firma_net.network.model import time_transfers
    from firma_net.protocols.mixing import blend
    from firma_net.protocols.options import JointOptions, Options, RingOptions, TwoPhaseOptions
    from firma_net.results.folder import Results
    from firma_net.results.records import Run
    from firma_net.studies.api import estimate, load, simulate
    from firma_net.studies.sweep import sweep
    from firma_net.studies.tune import tune
    from firma_net.views.report import report
    from firma_net.wire.message import Message

__all__ = [
    "Butterfly", "Graph", "InputError", "JointOptions", "Message", "Node", "Options", "Results", "Ring",
    "RingOptions", "Run", "RunError", "Star", "TwoPhaseOptions", "all_reduce", "blend", "estimate", "load",
    "predict", "report", "simulate", "sweep", "time_transfers", "tune",
]  # fmt: skip

# Imported on first use: the command line and each worker start by importing this package.
_HOMES = {
    "errors": "InputError RunError",
    "learning.prediction": "predict",
    "network.model": "time_transfers",
    "actors.allreduce": "all_reduce",
    "actors.butterfly": "Butterfly",
    "actors.graph": "Graph",
    "protocols.mixing": "blend",
    "actors.node": "Node",
    "protocols.options": "JointOptions Options RingOptions TwoPhaseOptions",
    "actors.ring": "Ring",
    "actors.star": "Star",
    "results.folder": "Results",
    "results.records": "Run",
    "studies.api": "estimate load simulate",
    "studies.sweep": "sweep",
    "studies.tune": "tune",
    "views.report": "report",
    "wire.message": "Message",
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names.split():
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module 'firma_net' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
