"""Takes down what happens in a run, as it happens. A live view may read it from another thread."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

from firma_net.results.logs import Logs, cell
from firma_net.results.node_stats import NodeStats, State
from firma_net.results.records import Divergence, NodeRecord, Outage, Round, Run, RunInfo
from firma_net.results.round_tracker import RoundTracker


class Stamped(Protocol):
    """What the record needs of a message."""

    round: int
    step: int
    kind: str


class ShardFacts(NamedTuple):
    train_samples: int = 0
    test_samples: int = 0
    majority_accuracy: float | None = None


class Recorder:
    """Nodes are indices into `names`: the clients, and then the server if there is one."""

    def __init__(
        self, heading: RunInfo, names: Sequence[str], samples: Sequence[ShardFacts], logs: Logs | None
    ) -> None:
        self.info, self.names = heading, names
        self.order: Sequence[int] = range(len(samples))  # the clients around the ring
        self.now = 0.0  # the time of the latest event
        self.tracker = RoundTracker(len(samples), heading.planned_rounds)
        self.outages: list[Outage] = []
        self.divergences: list[Divergence] = []
        self.pooled_accuracies: dict[int, float] = {}
        self._samples = samples
        self._sheets = [NodeStats() for _ in names]
        self._traffic: defaultdict[int, list[int]] = defaultdict(lambda: [0, 0, 0])
        self._open_outages: dict[object, int] = {}
        self._logs = logs
        self._row_start = logs.begin_run(heading.label) if logs else ""
        self._cells = [cell(name) for name in names]

    # What the runtime reports.

    def count_transfer(self, source: int, target: int, change: int, now: float) -> None:
        """A transfer between two nodes started moving (+1) or stopped (-1)."""
        self.now = now
        for sheet in (self._sheets[source], self._sheets[target]):
            before = sheet.transfers
            if not (before and before + change):
                sheet.settle(now)
            sheet.transfers = before + change

    def message_ended(
        self, message: Stamped, source: int, target: int, sent_at: float, size: int, wire: int, arrived: bool
    ) -> None:
        """Charge a message that arrived just now, or the part that was sent of one that never will."""
        traffic = self._traffic[message.round]
        traffic[0] += 1
        traffic[1] += size
        traffic[2] += wire
        self._sheets[source].sent += wire
        self._sheets[target].received += wire
        if self._logs:
            self._logs.messages.write(
                f"{self._row_start},{message.round},{message.step},{cell(message.kind)},{self._cells[source]},"
                f"{self._cells[target]},{sent_at:.6f},{self.now:.6f},{size},{wire},{arrived}\n"
            )

    def compute_began(self, node: int, now: float) -> None:
        self._settle(node, now).computing = True

    def compute_ended(self, node: int, round: int, began: float, now: float) -> None:
        self._settle(node, now).computing = False
        if self._logs:
            self._logs.compute.write(f"{self._row_start},{round},{self._cells[node]},{began:.6f},{now:.6f}\n")

    def trained(self, client: int, round: int, diverged: bool) -> None:
        self._sheets[client].trained += 1
        if diverged:
            self.divergences.append(Divergence(self.names[client], round))

    def set_offline(self, node: int, offline: bool, now: float) -> None:
        self._settle(node, now).offline = offline
        self._note_outage(node, Outage(self.names[node], "offline", now), offline)

    def set_cut(self, number: int, description: str, cut: bool, now: float) -> None:
        self._note_outage(("cut", number), Outage(description, "cut", now), cut)

    def _note_outage(self, key: object, outage: Outage, began: bool) -> None:
        if began:
            self._open_outages[key] = len(self.outages)
            self.outages.append(outage)
        else:
            place = self._open_outages.pop(key)
            self.outages[place] = replace(self.outages[place], end=outage.start)

    def _settle(self, node: int, now: float) -> NodeStats:
        self.now = now
        self._sheets[node].settle(now)
        return self._sheets[node]

    # What views read.

    def states(self) -> list[State]:
        return [State(sheet.state) for sheet in self._sheets]

    def totals(self) -> tuple[int, int, int]:
        """The messages, message bytes and wire bytes so far."""
        messages, size, wire = map(sum, zip([0, 0, 0], *list(self._traffic.values()), strict=True))
        return messages, size, wire

    def history(self) -> tuple[Round, ...]:
        """The rounds that are over and scored. A message belongs to the round that it is stamped with."""
        rounds = []
        messages, size, wire = self._traffic.get(0, (0, 0, 0))  # the set-up
        for number, tally in enumerate(list(self.tracker.scored), start=1):
            more = self._traffic.get(number, (0, 0, 0))
            messages, size, wire = messages + more[0], size + more[1], wire + more[2]
            ending = tally.phase, tally.seconds, messages, size, wire, tally.participants
            rounds.append(Round(number, *ending, *tally.figures))
        return tuple(rounds)

    def finish(self, stopped: str | None = None) -> Run:
        end = self.now if stopped else self.tracker.seconds
        messages, size, wire = self.totals()
        place = {name: node for node, name in enumerate(self.names)}
        broken = [Divergence(self.names[c], round, "outputs") for c, round in self.tracker.non_finite.items()]
        return Run(
            **vars(self.info),
            simulated_seconds=end,
            messages=messages,
            message_bytes=size,
            wire_bytes=wire,
            history=self.history(),
            nodes=tuple(self._node_record(node, end) for node in range(len(self.names))),
            outages=tuple(outage for outage in self.outages if outage.start <= end),
            divergences=tuple(sorted(self.divergences + broken, key=lambda d: (d.round, place[d.client]))),
            stopped=stopped,
        )

    def _node_record(self, node: int, end: float) -> NodeRecord:
        sheet, shard = self._sheets[node], self._samples[node] if node < len(self._samples) else ShardFacts()
        waiting, transfer, compute, offline = sheet.seconds(end)
        return NodeRecord(
            self.names[node],
            *(shard.train_samples, shard.test_samples),
            *(compute, transfer, waiting, offline),
            *(sheet.sent, sheet.received, sheet.trained),
            accuracy=self.tracker.accuracies.get(node),
            majority_accuracy=shard.majority_accuracy,
            pooled_accuracy=self.pooled_accuracies.get(node),
        )


class Watcher:
    """Told of each run's start and end, from the thread that runs it. This one ignores them."""

    def run_began(self, recorder: Recorder) -> None: ...

    def run_ended(self, run: Run) -> None: ...
