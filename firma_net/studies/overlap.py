"""Which runs go side by side. Runs are independent, so this decides only how long a command takes.

A user's protocol stays in this process, since its classes exist only where its file has run.
"""

from collections.abc import Iterable

from firma_net.protocols.catalogue import BUILT_IN
from firma_net.protocols.options import Options
from firma_net.runtime.federation import Federation
from firma_net.runtime.host_memory import has_room_for_two
from firma_net.scenario.model import DEFAULT_ROUNDS, Scenario

LEAST_MESSAGES = 5000  # fewer are estimated in the time that a worker needs to start


def trainings_at_once(federation: Federation, workers: int) -> int:
    """A second run keeps the workers busy while the first mixes, or waits for its last client."""
    scenario = federation.scenario
    users_own = sum(options.name not in BUILT_IN for options in scenario.protocols)  # two may share a module
    return 2 if workers and users_own < 2 and has_room_for_two(scenario, federation.profile, workers) else 1


def _messages(scenario: Scenario, options: Options) -> int:
    return options.planned_messages(scenario.clients, scenario.rounds or DEFAULT_ROUNDS)


def repays_workers(estimates: Iterable[tuple[Scenario, Options]], seeds: int = 1) -> bool:
    movable = (_messages(scenario, options) for scenario, options in estimates if options.name in BUILT_IN)
    return seeds * sum(movable) >= LEAST_MESSAGES


def estimates_for_workers(scenario: Scenario) -> list[int]:
    """The protocols' numbers. The longest stays in this process, where the live view can follow it."""
    protocols = dict(enumerate(scenario.protocols))
    del protocols[max(protocols, key=lambda number: _messages(scenario, protocols[number]))]
    if not repays_workers((scenario, options) for options in protocols.values()):
        return []
    return [number for number, options in protocols.items() if options.name in BUILT_IN]
