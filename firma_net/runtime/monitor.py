"""Sets up a run's recorder on any transport, with the evaluator and the presence rule as its listeners."""

import math
from dataclasses import replace
from pathlib import Path

from firma_net.errors import RunError
from firma_net.learning.saved_models import save_models
from firma_net.learning.torch_trainer import TorchTrainer
from firma_net.learning.trainer import Trainer, Weights
from firma_net.protocols.catalogue import BUILT_IN
from firma_net.protocols.options import Options
from firma_net.results import events
from firma_net.results.logs import Logs
from firma_net.results.records import WARM_UP, Run
from firma_net.runtime.evaluator import Evaluator
from firma_net.runtime.federation import Federation
from firma_net.runtime.presence import Presence
from firma_net.runtime.shape_trainer import ShapeOnlyTrainer

# Why a run ended, beside its protocol's returning.
OUT_OF_TIME = "its duration is over"
INTERRUPTED = "interrupted"
NO_PATH = "the nodes that had not finished were offline or cut off for good"

# For each planned round: a protocol that has no rounds and gets this far will not end.
ENDLESS_TRAININGS, ENDLESS_DROPS = 50, 1000
LEAST_ROUNDS = 3  # of a shortened run


class RunMonitor:
    """With a `site`, it gets that node's events alone. Without a `trainer`, they have been evaluated."""

    def __init__(
        self,
        federation: Federation,
        options: Options,
        trainer: Trainer | None,
        logs: Logs | None = None,
        site: int | None = None,
        *,
        saves_models: bool = False,
        share: float = 1.0,
    ) -> None:
        self.share, self._judged_rounds, self._is_past_share = share, 0, False
        self.federation, self.options, self.config = federation, options, federation.config(options)
        self.recorder = federation.recorder(options, logs, site)
        self.presence = Presence(self.recorder, self.config, federation.scenario.network.failure_timeout)
        self._site = site
        self._evaluator: Evaluator | None = None
        self.emit: events.Emit = self.recorder.record
        listen, presence = self.recorder.listen, self.presence
        if site is None:  # a site evaluates the model that it has, whatever its peers make of it
            listen(events.OutageBegan, lambda event: presence.set_offline(event.node, event.seconds))
            listen(events.OutageEnded, lambda event: presence.set_offline(event.node, 0))
            listen(events.NodeDied, lambda event: presence.set_offline(event.node, math.inf))
            listen(events.IsolationChanged, lambda event: presence.set_isolated(event.node, event.isolated))
            listen(events.CutChanged, self._note_cut)
        if site is None and not self.config.duration and options.name not in BUILT_IN:
            listen(events.TrainingEnded, self._check_for_an_end)
            listen(events.MessageDropped, self._check_for_an_end)
        if trainer:
            self.first_weights = federation.split(options, trainer.first_weights())
        if trainer and not isinstance(trainer, ShapeOnlyTrainer):
            evaluator = Evaluator(
                trainer, self.first_weights, self.config.clients, options.tuning, keeps_all=saves_models
            )
            self._evaluator = evaluator
            listen(events.TrainingEnded, lambda event: evaluator.note_head(event.node, event.private))
            listen(events.RoundEnded, self._evaluate)
            listen(events.RoundsSkipped, self._evaluate)

    @property
    def awaits_downloads(self) -> bool:
        """Whether the run lasts until what a server sent at the end of its last round has arrived."""
        return self.config.topology.has_server and not self.options.asynchronous

    def is_past_share(self) -> bool:
        """Whether enough of a shortened run is over to judge it by. A warm-up says little of what follows."""
        tracker, duration = self.recorder.tracker, self.config.duration or math.inf
        if tracker.rounds_over == self._judged_rounds:
            return self._is_past_share
        self._judged_rounds = rounds = tracker.rounds_over
        if tracker.by_clock:  # its evaluations come whether or not anybody has trained
            rounds = sum(stats.trained for stats in self.recorder.stats) // self.config.clients
        done = max(tracker.rounds_over / tracker.planned, tracker.seconds / duration)
        self._is_past_share = done >= self.share and rounds >= LEAST_ROUNDS and tracker.phase != WARM_UP
        return self._is_past_share

    def _note_cut(self, event: events.CutChanged) -> None:
        if (event.number, event.active) not in self.recorder.cut_changes:
            self.presence.set_cut(self.federation.faults.cuts[event.number], event.active)

    def _check_for_an_end(self, event: events.Event) -> None:
        stats = self.recorder.stats[event.node]
        rounds_worth = stats.trained / ENDLESS_TRAININGS + stats.dropped / ENDLESS_DROPS
        if self.recorder.tracker.by_clock and rounds_worth > self.config.last_round:
            raise RunError(
                f"{self.options.label} has no rounds, and shows no sign of ending; "
                "give the scenario a `duration`"
            )

    def _evaluate(self, event: events.RoundEnded | events.RoundsSkipped) -> None:
        assert self._evaluator
        recorder = self.recorder
        if event.shared is None or not recorder.counts_rounds_of(event.node):
            return
        weights = Weights(event.shared, event.private)
        if event.node < self.config.clients:
            final = isinstance(event, events.RoundEnded) and event.round == recorder.tracker.planned
            event.evaluations = self._evaluator.evaluate(event.node, weights, final=final)
        elif self._site is None:
            event.evaluations = self._evaluator.evaluate_all(weights)

    def save_models(self, trainer: TorchTrainer, folder: Path) -> None:
        """Each client's model as it was last evaluated, if any was."""
        names = self.federation.shards.names
        if self._evaluator and (last := self._evaluator.last_evaluated):
            models = {names[client]: (client, last[client]) for client in sorted(last)}
            save_models(folder, self.federation.card(self.options), trainer, models, self.options.tuning)

    def finish(self, reason: str | None, *, wait: bool = True) -> Run:
        """`reason` is None if the protocol returned. Without `wait`, unfinished evaluations are left out."""
        tracker, pooled = self.recorder.tracker, {}
        if wait:
            tracker.collect(wait=True)
            if self._evaluator and self._site is None:
                pooled = self._evaluator.pooled_scores(tracker.scores)
        if len(tracker.scored) >= tracker.planned or (not reason and tracker.by_clock and tracker.scored):
            last = max(tracker.seconds, self.recorder.last_download if self.awaits_downloads else 0)
            end, stopped = min(last, self.config.duration or math.inf), None
        elif reason == OUT_OF_TIME and self.config.duration:
            end, stopped = self.config.duration, None
        else:
            end, stopped = (
                self.recorder.now,
                reason or f"the protocol ended after round {tracker.rounds_over}",
            )
        run = self.recorder.finish(end, stopped, pooled)
        return replace(run, longest_latency=self.federation.longest_latency(self.recorder.edges()))
