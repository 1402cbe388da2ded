"""Turns a run's events into its record. A live view may read it from another thread."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from firma_net.results import events
from firma_net.results.logs import Logs, cell
from firma_net.results.node_stats import NodeStats, State
from firma_net.results.records import (
    CLOCK,
    Divergence,
    NodeRecord,
    Outage,
    RecordedValue,
    Round,
    Run,
    RunInfo,
)
from firma_net.results.round_tracker import RoundTracker, Traffic
from firma_net.results.score_kinds import Scores
from firma_net.results.scores import error_of_mean


class ShardInfo(NamedTuple):
    train_samples: int = 0
    test_samples: int = 0
    majority_accuracy: float | None = None


class Recorder:
    """Nodes are indices into `names`. With a `site`, only that node's events come in, and only it is kept."""

    def __init__(
        self,
        info: RunInfo,
        names: Sequence[str],
        shards: Sequence[ShardInfo],
        logs: Logs | None = None,
        *,
        evaluations: int = 1,
        site: int | None = None,
        regions: Sequence[str] | None = None,
    ) -> None:
        """`evaluations` is how many the clock will ask for, unless the protocol turns out to have rounds."""
        self.info, self.names, self._shards, self._site = info, names, shards, site
        self._regions = regions
        self.order: Sequence[int] = range(len(shards))  # the clients around the ring
        self.now = 0.0  # the time of the latest event
        self.last_download = 0.0  # when a direct message last reached a client
        self.tracker = RoundTracker(len(shards), evaluations, self.totals)
        self.outages: list[Outage] = []
        self.cut_changes: set[tuple[int, bool]] = set()  # on sockets, every node reports each one
        self.stats = [NodeStats() for _ in names]
        # The one node that ends the rounds, where they are not all the clients' together.
        self._leader = len(shards) if site is None and info.has_server else site
        self._divergences: list[Divergence] = []
        self._diverged: set[int] = set()  # in their latest training
        # For each client of a star, the clients whose values it has had and not yet passed on.
        self._heard: defaultdict[int, set[int]] = defaultdict(set)
        self._values: list[RecordedValue] = []
        self._traffic: defaultdict[int, Traffic] = defaultdict(Traffic)  # by the messages' round
        # By sender and then by peer, the oldest first.
        self._under_way: list[dict[int, list[events.MessageSent]]] = [defaultdict(list) for _ in names]
        self._paused: set[tuple[int, int]] = set()
        self._receiving: Counter[int] = Counter()
        self._computing: dict[int, tuple[int, float]] = {}
        self._open_outages: dict[object, int] = {}
        self._logs = logs
        self._row_start = logs.begin_run(info.label) if logs else ""
        self._cells = [cell(name) for name in names]
        self._handlers: dict[type, Callable[[Any], None]] = {
            events.MessageSent: self.message_sent,
            events.MessageEnded: self.message_ended,
            events.TransfersPaused: self._transfers_paused,
            events.MessageDropped: self._message_dropped,
            events.ComputeBegan: self._compute_began,
            events.ComputeEnded: self._compute_ended,
            events.TrainingEnded: self._training_ended,
            events.OutageBegan: lambda event: self._set_offline(event.node, True),
            events.OutageEnded: lambda event: self._set_offline(event.node, False),
            events.PeersHeard: lambda event: self._heard[event.node].update(event.peers),
            events.CutChanged: self._cut_changed,
            events.RoundsBegan: self._rounds_began,
            events.DeadlineMissed: lambda event: self.tracker.set_late(event.node),
            events.RoundEnded: self._round_ended,
            events.RoundsSkipped: self._rounds_skipped,
            events.OrderAdopted: self._order_adopted,
            events.ValueRecorded: self._value_recorded,
            events.ProtocolReturned: self._protocol_returned,
            events.NodeDied: self._node_died,
        }
        if site is not None:
            self._handlers |= {
                events.ReceiveBegan: self._receive_began,
                events.ReceiveEnded: self._receive_ended,
                events.PeerSilent: lambda event: self._set_offline(event.peer, event.silent),
            }

    def listen(self, kind: type, listener: Callable[[Any], None]) -> None:
        """`listener` gets each event of this kind just before it is recorded."""
        handler = self._handlers.get(kind)

        def both(event: events.Event) -> None:
            listener(event)
            if handler:
                handler(event)

        self._handlers[kind] = both

    def record(self, event: events.Event) -> None:
        kind = type(event)
        # A cut may outlast the run, and is no part of its time.
        if event.time > self.now and kind is not events.CutChanged:
            self.now = event.time
        if handler := self._handlers.get(kind):
            handler(event)

    def counts_rounds_of(self, node: int) -> bool:
        """Beside a server, a client's own rounds are not the run's."""
        return self._leader in (None, node)

    # Messages. These are most of a simulation's events, so its transport calls two handlers directly.

    def _count_transfers(self, source: int, target: int, change: int) -> None:
        for stats in (self.stats[source], self.stats[target]):
            stats.transfers = after = stats.transfers + change
            if not after or after == change:  # the last one has ended, or the first has begun
                stats.update(self.now)

    def message_sent(self, event: events.MessageSent) -> None:
        if event.time >= self.now:
            self.now = event.time
        else:  # real nodes' events can come out of order
            event.time = self.now
        self._under_way[event.node][event.peer].append(event)
        self._count_transfers(event.node, event.peer, 1)

    def _transfers_paused(self, event: events.TransfersPaused) -> None:
        pair = event.node, event.peer
        count = len(self._under_way[event.node][event.peer])
        if event.paused:
            self._paused.add(pair)
        else:
            self._paused.discard(pair)
        self._count_transfers(*pair, -count if event.paused else count)

    def message_ended(self, event: events.MessageEnded) -> None:
        if event.time > self.now:
            self.now = event.time
        source, target = event.node, event.peer
        sent = self._under_way[source][target].pop(0)
        if not self._paused or (source, target) not in self._paused:
            self._count_transfers(source, target, -1)
        elif not self._under_way[source][target]:
            self._paused.remove((source, target))
        traffic, size, wire = self._traffic[sent.round], event.size, event.wire_bytes
        traffic.messages += 1
        traffic.message_bytes += size
        traffic.wire_bytes += wire
        if self._regions and self._regions[source] != self._regions[target]:
            traffic.cross_region_bytes += wire
        self.stats[source].sent += wire
        self.stats[target].received += wire
        if sent.kind == events.DIRECT and event.delivered and target < len(self._shards):
            self.last_download = self.now
        if self._logs and self._logs.admit_message():
            self._logs.messages.write(
                f"{self._row_start},{sent.round},{sent.step},{cell(sent.kind)},{self._cells[source]},"
                f"{self._cells[target]},{sent.time:.6f},{self.now:.6f},{size},{wire},{event.delivered}\n"
            )

    def _receive_began(self, event: events.ReceiveBegan) -> None:
        self._receiving[event.peer] += 1
        self._count_transfers(event.peer, event.node, 1)

    def _receive_ended(self, event: events.ReceiveEnded) -> None:
        self._receiving[event.peer] -= 1
        self.stats[event.node].received += event.wire_bytes
        self._count_transfers(event.peer, event.node, -1)

    def _message_dropped(self, event: events.MessageDropped) -> None:
        self.stats[event.node].dropped += 1

    # Computing.

    def _compute_began(self, event: events.ComputeBegan) -> None:
        self._computing[event.node] = event.round, self.now
        stats = self.stats[event.node]
        stats.computing = True
        stats.update(self.now)

    def _compute_ended(self, event: events.Event) -> None:
        if began := self._computing.pop(event.node, None):
            stats = self.stats[event.node]
            stats.computing = False
            stats.update(self.now)
            if self._logs:
                round, start = began
                self._logs.compute.write(
                    f"{self._row_start},{round},{self._cells[event.node]},{start:.6f},{self.now:.6f}\n"
                )

    def _training_ended(self, event: events.TrainingEnded) -> None:
        self.stats[event.node].trained += 1
        if event.diverged:
            self._divergences.append(Divergence(self.names[event.node], event.round))
            self._diverged.add(event.node)
        else:
            self._diverged.discard(event.node)

    # Faults.

    def _set_offline(self, node: int, offline: bool) -> None:
        if offline != self.stats[node].offline:
            self.stats[node].offline = offline
            self.stats[node].update(self.now)
            self._note_outage(node, Outage(self.names[node], "offline", self.now), offline)

    def _cut_changed(self, event: events.CutChanged) -> None:
        if (change := (event.number, event.active)) not in self.cut_changes:
            self.cut_changes.add(change)
            outage = Outage(event.description, "cut", event.time)
            self._note_outage(("cut", event.number), outage, event.active)

    def _note_outage(self, key: object, outage: Outage, began: bool) -> None:
        if began:
            self._open_outages[key] = len(self.outages)
            self.outages.append(outage)
        else:
            place = self._open_outages.pop(key)
            self.outages[place] = replace(self.outages[place], end=outage.start)

    def _node_died(self, event: events.NodeDied) -> None:
        """Its counters are gone, so what it was sending is charged whole."""
        for sent in [sent for queue in self._under_way[event.node].values() for sent in queue]:
            self.record(events.MessageEnded(self.now, sent.node, sent.peer, sent.size, sent.size, False))
        for peer in list(self._receiving.elements()):
            self.record(events.ReceiveEnded(self.now, event.node, peer, 0))
        self._compute_ended(event)
        self._set_offline(event.node, True)

    # Rounds.

    def _rounds_began(self, event: events.RoundsBegan) -> None:
        if self.tracker.by_clock and self.counts_rounds_of(event.node):
            tracker = RoundTracker(len(self._shards), self.info.planned_rounds or math.inf)
            for client in self.tracker.absent:
                tracker.set_absent(client, True)
            self.tracker = tracker

    def _round_ended(self, event: events.RoundEnded) -> None:
        if (event.phase == CLOCK) != self.tracker.by_clock:
            return
        if self._leader is None:
            took_part = bool(event.participants)
            if isinstance(event.shared, np.ndarray):
                self.tracker.note_weights(event.node, event.round, event.shared)
            self.tracker.client_ended(
                event.node, event.round, self.now, event.phase, took_part, event.evaluations
            )
        elif event.node == self._leader:
            participants = (
                self._contributors(event.participants) if self._site is None else event.participants
            )
            self.tracker.close_up_to(event.round, self.now, event.phase, participants, event.evaluations)

    def _contributors(self, senders: list[int]) -> list[int]:
        """The clients whose trainings reached the server, by their own messages or through other clients."""
        clients = list(senders)
        for client in clients:
            clients += self._heard.pop(client, ())
        return sorted(set(clients) - self._diverged)

    def _rounds_skipped(self, event: events.RoundsSkipped) -> None:
        if self._leader is None:
            self.tracker.client_passed(event.node, event.round, event.evaluations)
        elif event.node == self._leader:
            self.tracker.close_up_to(event.round, self.now, "", [], event.evaluations)

    def _protocol_returned(self, event: events.ProtocolReturned) -> None:
        if self._leader is None:  # if it stopped early, it holds no round open
            self.tracker.client_passed(event.node, math.inf)

    def _order_adopted(self, event: events.OrderAdopted) -> None:
        self.order = event.order

    def _value_recorded(self, event: events.ValueRecorded) -> None:
        self._values.append(
            RecordedValue(self.names[event.node], event.round, self.now, event.name, event.value)
        )

    # What views read.

    @property
    def progress(self) -> float:
        """The share of the run that is done, by its rounds or by its duration, whichever is further."""
        by_rounds = len(self.tracker.scored) / self.tracker.planned
        return min(max(by_rounds, self.now / self.info.duration if self.info.duration else 0), 1)

    @property
    def messages_under_way(self) -> int:
        return sum(len(queue) for by_peer in self._under_way for queue in by_peer.values())

    def edges(self) -> dict[tuple[int, int], bool]:
        """The pairs of nodes that have spoken, and whether a message is now under way between them."""
        edges: dict[tuple[int, int], bool] = {}
        for node, by_peer in enumerate(self._under_way):
            for peer, messages in list(by_peer.items()):
                edge = min(node, peer), max(node, peer)
                edges[edge] = edges.get(edge, False) or bool(messages)
        return edges

    def states(self) -> list[State]:
        return [State(stats.state) for stats in self.stats]

    def totals(self) -> Traffic:
        return sum(list(self._traffic.values()), Traffic())

    def _spent(self, seconds: float, traffic: Traffic) -> dict[str, Any]:
        """The figures that a run and each of its rounds have in common."""
        billed = traffic.cross_region_bytes if self._regions else traffic.wire_bytes
        return {
            "simulated_seconds": seconds,
            "messages": traffic.messages,
            "message_bytes": traffic.message_bytes,
            "wire_bytes": traffic.wire_bytes,
            "cross_region_bytes": traffic.cross_region_bytes if self._regions else None,
            "cost": self.info.cost_of(seconds, billed),
        }

    def history(self) -> tuple[Round, ...]:
        """The rounds that are over and scored. A message belongs to the round that it is stamped with."""
        tracker, rounds = self.tracker, []
        traffic = self._traffic.get(0, Traffic())  # the set-up
        for number, tracked in enumerate(list(tracker.scored), start=1):
            traffic = tracked.traffic if tracker.by_clock else traffic + self._traffic.get(number, Traffic())
            rounds.append(
                Round(
                    round=number,
                    phase=tracked.phase,
                    **self._spent(tracked.seconds, traffic),
                    participants=tracked.participants,
                    metrics=tracked.metrics,
                    worst_accuracy=tracked.worst_accuracy,
                    gini=tracked.gini,
                    clients_scored=tracked.clients_scored,
                    consensus_distance=tracked.consensus_distance,
                )
            )
        return tuple(rounds)

    def finish(self, end: float, stopped: str | None, pooled: dict[int, Scores]) -> Run:
        place = {name: node for node, name in enumerate(self.names)}
        broken = [Divergence(self.names[c], round, "outputs") for c, round in self.tracker.non_finite.items()]
        nodes = range(len(self.names)) if self._site is None else [self._site]
        return Run(
            **vars(self.info),
            **self._spent(end, self.totals()),
            history=self.history(),
            nodes=tuple(self._node_record(node, end, pooled.get(node, Scores())) for node in nodes),
            outages=tuple(outage for outage in self.outages if outage.start <= end),
            divergences=tuple(sorted(self._divergences + broken, key=lambda d: (d.round, place[d.client]))),
            stopped=stopped,
            recorded=tuple(self._values),
            too_many_to_log=bool(self._logs and self._logs.too_many_messages),
            standard_errors=error_of_mean(self.tracker.scores.values(), same_rows=self.info.test_is_central),
            pooled_standard_errors=error_of_mean(pooled.values(), same_rows=True),
        )

    def _node_record(self, node: int, end: float, pooled: Scores) -> NodeRecord:
        stats, shard = self.stats[node], self._shards[node] if node < len(self._shards) else ShardInfo()
        seconds = stats.seconds(end)
        return NodeRecord(
            node=self.names[node],
            train_samples=shard.train_samples,
            test_samples=shard.test_samples,
            compute_seconds=seconds[State.COMPUTE],
            transfer_seconds=seconds[State.TRANSFER],
            waiting_seconds=seconds[State.WAITING],
            offline_seconds=seconds[State.OFFLINE],
            sent_bytes=stats.sent,
            received_bytes=stats.received,
            rounds_trained=stats.trained,
            metrics=self.tracker.scores.get(node, Scores()).values,
            pooled_metrics=pooled.values,
            majority_accuracy=shard.majority_accuracy,
            dropped_messages=stats.dropped,
            region=self._regions[node] or None if self._regions else None,
        )
