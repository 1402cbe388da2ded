"""One site's node, run on its own: it finds its peers, evaluates itself, and keeps a checkpoint."""

import asyncio
import contextlib
import socket
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict

from firma_net.errors import RunError
from firma_net.learning.saved_models import save_models
from firma_net.learning.torch_trainer import TorchTrainer
from firma_net.learning.trainer import Weights
from firma_net.learning.workers import Workers
from firma_net.results import events
from firma_net.results.records import CLOCK
from firma_net.results.watcher import Watcher
from firma_net.runtime.federation import Federation
from firma_net.runtime.monitor import RunMonitor
from firma_net.runtime.tcp import journal
from firma_net.runtime.tcp.checkpoint import Checkpoint, SavedState
from firma_net.runtime.tcp.connection import Tag
from firma_net.runtime.tcp.link import check_finite
from firma_net.runtime.tcp.manager import ConnectionManager, cancel_all
from firma_net.runtime.tcp.node import TcpNode
from firma_net.units import format_seconds
from firma_net.wire.coder import FrameCoder
from firma_net.wire.frame import FrameError, pack, unpack
from firma_net.wire.message import STAR, WEIGHTS, Message


class SiteRunner:
    def __init__(
        self, federation: Federation, manager: ConnectionManager, checkpoint: Checkpoint, wait: float
    ) -> None:
        self.federation, self.manager, self.checkpoint, self.wait = federation, manager, checkpoint, wait
        self.scores = journal.known(checkpoint.saved.scores)
        self._saver = ThreadPoolExecutor(1, "checkpoint")
        self._saving: Future[None] | None = None
        manager.run, manager.abandoned = checkpoint.saved.run, set(checkpoint.saved.abandoned)

    async def run(self, listener: socket.socket, workers: Workers, watcher: Watcher) -> None:
        """Take part in each protocol that is still to come. Cancel it to stop."""
        federation, saved = self.federation, self.checkpoint.saved
        serving = asyncio.create_task(self.manager.serve(listener))
        try:
            for number, options in enumerate(federation.scenario.protocols):
                if number < saved.run or self.manager.node >= len(federation.members(options)):
                    continue
                self.manager.run = number
                with contextlib.ExitStack() as stack:
                    trainer = await asyncio.to_thread(stack.enter_context, federation.trainer(workers))
                    stack.callback(self._await_saving)  # it may wait for the trainer's evaluations
                    state = saved if number == saved.run else SavedState()
                    await _SiteRun(self, number, trainer, state).run(watcher)
        finally:
            await cancel_all([serving])
            self._saver.shutdown()

    def save(self, state: SavedState, *, at_once: bool) -> None:
        """On a thread, so that keep-alives go on. Only one is under way at a time."""
        self._await_saving()
        state.journal_bytes, scores = self.checkpoint.mark(), self.scores.copy()
        state.abandoned = sorted(self.manager.abandoned)

        def write() -> None:
            state.scores = [asdict(each.result()[0]) for each in scores]
            self.checkpoint.save(state)

        self._saving = self._saver.submit(write)
        if at_once:
            self._await_saving()

    def _await_saving(self) -> None:
        try:
            if saving := self._saving:
                self._saving = None
                saving.result()
        except OSError as error:
            raise RunError(f"the checkpoint in {self.checkpoint.folder} was not written: {error}") from error


class _SiteRun:
    """The site's part in one protocol's run."""

    def __init__(self, site: SiteRunner, number: int, trainer: TorchTrainer, saved: SavedState) -> None:
        federation, self._index = site.federation, site.manager.node
        self._site, self._number, self._trainer, self._saved = site, number, trainer, saved
        self._options = federation.scenario.protocols[number]
        self._monitor = RunMonitor(federation, self._options, trainer, site=self._index)
        self._tcp = TcpNode(federation, number, trainer, site.manager, self._emit, saved.weights)
        self._transport, self._runner = self._tcp.transport, self._tcp.runner
        self._is_server = self._runner.node.is_server
        self._is_star_client = self._runner.node.context.is_star_client
        self._model = saved.weights or self._monitor.first_weights  # as it was last evaluated
        self._trained_round: int | None = None  # of a star client's last training, unless that was undone
        self._reason: str | None = None
        if self._is_star_client:
            self._transport.on_model = self._read_servers_model
            if self._options.broadcasts_exact_model:
                self._transport.on_message = self._overhear
        if saved.weights:
            for event in journal.read_events(site.checkpoint.entries(), site.scores).get(number, ()):
                self._monitor.emit(event)
            self._runner.rounds.resume_after(saved.round)
            if not self._is_server:
                trainer.import_state(self._index, saved.trainer)

    async def run(self, watcher: Watcher) -> None:
        site, transport, mailbox = self._site, self._transport, self._runner.mailbox
        clock = await site.manager.rendezvous(self._tcp.peers, site.wait, transport.failure_timeout)
        if clock is None and not site.checkpoint.resumed:
            raise RunError(
                f"no peer answered in {format_seconds(site.wait)}; see the peers file and its `wait`"
            )
        clock = self._note_downtime(clock) if self._saved.weights else clock or 0.0
        # Peers that have gone on, or even finished, are followed and not trained against.
        if clock > transport.failure_timeout or site.manager.overtaken or site.checkpoint.resumed:
            mailbox.on_online(transport.failure_timeout)
        watcher.run_began(self._monitor.recorder)
        transport.spawn(self._limit_waiting())
        for client in self._tcp.peers if self._is_server else ():
            mailbox.peer(client)  # one that is never chosen is still owed the model and a goodbye
        await self._tcp.run(time.monotonic() - clock)
        await asyncio.to_thread(self._save_model)
        site.save(SavedState(self._number + 1), at_once=True)
        watcher.run_ended(self._monitor.finish(self._reason))

    def _save_model(self) -> None:
        federation, client = self._site.federation, 0 if self._is_server else self._index
        models, tuning = {federation.names[self._index]: (client, self._model)}, self._options.tuning
        folder, card = self._site.checkpoint.models(self._number), federation.card(self._options)
        save_models(folder, card, self._trainer, models, None if self._is_server else tuning)

    def _note_downtime(self, peers_clock: float | None) -> float:
        """Record the time for which this site was dead. Returns the run's time now."""
        recorder, index = self._monitor.recorder, self._index
        died = recorder.now
        clock = max(peers_clock or died + self._site.checkpoint.age(), died)
        self._emit(events.NodeDied(died, index))
        self._emit(events.OutageEnded(clock, index))
        for peer, stats in enumerate(recorder.stats):
            if stats.offline:
                self._emit(events.PeerSilent(clock, index, peer, False))
        return clock

    async def _limit_waiting(self) -> None:
        """A site cannot know whether a path will ever be back, so it stands still for `wait` at most."""
        links, wait = self._transport.links, max(self._site.wait, self._transport.failure_timeout)

        def waited_enough() -> bool:
            if self._is_star_client:
                server = links.get(self._runner.node.server)
                return server is not None and server.silent_seconds > wait
            standing_still = self._runner.rounds.isolated and not self._options.deadline
            return standing_still and all(link.silent_seconds > wait for link in links.values())

        await self._transport.until(waited_enough)
        who = "the server" if self._is_star_client else "every peer"
        self._tcp.stop(f"{who} was silent for {format_seconds(wait)}")

    def _emit(self, event: events.Event) -> None:
        """A star's client is evaluated with its server's model, so its own rounds do not count."""
        about_rounds = isinstance(event, events.RoundsBegan | events.RoundEnded | events.RoundsSkipped)
        if self._is_star_client and about_rounds:
            return
        if isinstance(event, events.RoundsSkipped) and event.shared is None:
            event.shared, event.private = self._model.shared, self._model.private
        self._record(event)
        match event:
            case events.TrainingEnded() if self._is_star_client:  # its rounds end here
                self._model = Weights(self._model.shared, event.private)
                self._trained_round = None if event.diverged else event.round
                self._save(event.round)
            case events.RoundEnded():
                self._save(0 if event.phase == CLOCK else event.round)
                if self._is_server:
                    self._send_model(event)
            case events.NodeStopped():
                self._reason = event.reason

    def _record(self, event: events.Event) -> None:
        if isinstance(event, events.RoundEnded | events.RoundsSkipped):
            self._model = Weights(event.shared, event.private)
        self._monitor.emit(event)
        self._site.checkpoint.note(journal.entry_for(self._number, event, self._site.scores))

    def _save(self, round: int) -> None:
        trainer = {} if self._is_server else self._trainer.export_state(self._index)
        # A server must never resume with a round that its clients have left behind.
        self._site.save(
            SavedState(self._number, round, weights=self._model, trainer=trainer), at_once=self._is_server
        )

    # A star's clients are evaluated with the server's model, which travels free of charge.

    def _send_model(self, ended: events.RoundEnded) -> None:
        last = ended.round == self._monitor.recorder.tracker.planned
        if last or not self._options.broadcasts_exact_model:
            fields = {WEIGHTS: ended.shared, "by_clock": ended.phase == CLOCK}
            frame = self._transport.newest_model = pack(Message(WEIGHTS, ended.round, 0, fields))
            for link in self._transport.links.values():
                # A slow client misses some models, but never the last.
                if link.connection and (last or link.connection.backlog < len(frame)):
                    link.connection.write(Tag.MODEL, frame)

    def _read_servers_model(self, frame: bytes) -> None:
        message, config = FrameCoder(None, self._model.shared).decode(unpack(frame)), self._monitor.config
        if message.fields.keys() != {WEIGHTS, "by_clock"} or not isinstance(message["by_clock"], float):
            raise FrameError("a model to evaluate lacks a field, or has a wrong one")
        if message.round > max(config.last_round, len(config.evaluation_times)):
            raise FrameError(f"this run has no round {message.round}")
        check_finite(message)
        self._evaluate(message.round, message, by_clock=bool(message["by_clock"]))

    def _overhear(self, message: Message) -> None:
        if message.channel == STAR and message.kind == WEIGHTS:
            self._evaluate(message.round - 1, message, by_clock=False)

    def _evaluate(self, round: int, message: Message, *, by_clock: bool) -> None:
        now, index, recorder = self._transport.now(), self._index, self._monitor.recorder
        if recorder.tracker.by_clock and not by_clock:
            self._record(events.RoundsBegan(now, index))
        if round > recorder.tracker.rounds_over:
            # A client that only sends and receives is in no round, and its trainings have the number 0.
            took_part = [index] if self._trained_round in (round, 0) else []
            phase = CLOCK if by_clock else ""
            self._record(
                events.RoundEnded(now, index, round, phase, took_part, message[WEIGHTS], self._model.private)
            )
