"""One site's node, run on its own: it finds its peers, scores itself, and keeps a checkpoint."""

import asyncio
import contextlib
import socket
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from firma_net.errors import RunError
from firma_net.learning.torch_trainer import TorchTrainer
from firma_net.learning.trainer import Weights
from firma_net.learning.workers import Workers
from firma_net.protocols.catalogue import BUILT_IN
from firma_net.results.recorder import Watcher
from firma_net.runtime.federation import Federation
from firma_net.runtime.tcp.checkpoint import Checkpoint, Progress
from firma_net.runtime.tcp.connection import Tag
from firma_net.runtime.tcp.diary import Diary, known, read_diaries
from firma_net.runtime.tcp.manager import ConnectionManager, cancel_all
from firma_net.runtime.tcp.node import NodePart
from firma_net.units import format_seconds
from firma_net.wire.coder import FrameCoder
from firma_net.wire.frame import FrameError, pack
from firma_net.wire.message import WEIGHTS, Message


class SiteRunner:
    def __init__(
        self, federation: Federation, manager: ConnectionManager, checkpoint: Checkpoint, wait: float
    ) -> None:
        self.federation, self.manager, self.checkpoint, self.wait = (
            federation,
            manager,
            checkpoint,
            wait,
        )
        self.scores = known(checkpoint.saved.accuracies)
        self._saver = ThreadPoolExecutor(1, "checkpoint")
        self._saving: Future[None] | None = None
        manager.run, manager.abandoned = checkpoint.saved.run, set(checkpoint.saved.abandoned)

    async def run(self, listener: socket.socket, workers: Workers, watcher: Watcher) -> None:
        """Take part in each protocol that is still to come. Cancel it to stop."""
        federation, scenario, saved = self.federation, self.federation.scenario, self.checkpoint.saved
        serving = asyncio.create_task(self.manager.serve(listener))
        try:
            for number, options in enumerate(scenario.protocols):
                if number < saved.run or self.manager.node >= len(federation.members(options)):
                    continue
                self.manager.run = number
                with contextlib.ExitStack() as stack:
                    opening = workers.trainer(
                        federation.shards, scenario.model, scenario.training, scenario.seed
                    )
                    trainer = await asyncio.to_thread(stack.enter_context, opening)
                    stack.callback(self._await_saving)  # it may wait for the trainer's scores
                    await _Turn(self, number, trainer, saved if number == saved.run else Progress()).take(
                        watcher
                    )
        finally:
            await cancel_all([serving])
            self._saver.shutdown()

    def save(self, progress: Progress, *, at_once: bool) -> None:
        """On a thread, so that keep-alives go on. Only one is under way at a time."""
        self._await_saving()
        progress.journal_bytes, scores = self.checkpoint.mark(), self.scores.copy()
        progress.abandoned = sorted(self.manager.abandoned)

        def write() -> None:
            progress.accuracies = [score.result()[0] for score in scores]
            self.checkpoint.save(progress)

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


class _Turn:
    """The site's part in one run."""

    def __init__(self, solo: SiteRunner, number: int, trainer: TorchTrainer, saved: Progress) -> None:
        federation = solo.federation
        self._solo, self._number, self._trainer, self._saved = solo, number, trainer, saved
        self._options = options = federation.scenario.protocols[number]
        self._part = NodePart(federation, number, trainer, solo.manager, self._report, saved.weights)
        self._node, self._transport = self._part.node, self._part.transport
        index, entries = self._node.index, solo.checkpoint.entries() if saved.weights else ()
        earlier = read_diaries(federation, index, entries, solo.scores, None).get(number)
        self._diary = earlier or Diary(federation.recorder(options, None), index, solo.scores)
        self._model = saved.weights or federation.cut(options, trainer.first_weights())
        self._trained_round = 0
        self._star_client = options.topology == "star" and not self._node.is_server
        # Whether a round's result reaches every client, exactly, as the next round's message.
        whole = getattr(options, "fraction", 0) == 1 and not options.codec.build()
        self._scores_ride = whole and options.name in BUILT_IN
        if self._star_client:
            self._transport.tap, self._transport.on_score = self._overhear, self._take_score
        if saved.weights:
            self._node.next_round = saved.round + 1
            if not self._node.is_server:
                trainer.import_state(self._node.index, saved.trainer)

    async def take(self, watcher: Watcher) -> None:
        solo, node, transport = self._solo, self._node, self._transport
        clock = await solo.manager.rendezvous(self._part.peers, solo.wait, transport.failure_timeout)
        if clock is None and not solo.checkpoint.resumed:
            raise RunError(
                f"no peer answered in {format_seconds(solo.wait)}; see the peers file and its `wait`"
            )
        clock = clock or 0.0
        if self._saved.weights:
            died = self._diary.recorder.now
            clock = max(clock or died + solo.checkpoint.age(), died)
            self._enter(died, "died")
            self._enter(clock, "offline", False)
            for peer in sorted(self._diary.offline):
                self._enter(clock, "lost", peer, False)
        # Peers that have gone on, or even finished, are followed and not trained against.
        late = clock > transport.failure_timeout or solo.manager.overtaken
        node.post.was_away = late or solo.checkpoint.resumed
        watcher.run_began(self._diary.recorder)
        transport.spawn(self._limit_waiting())
        for client in self._part.peers if node.is_server else ():
            node.post.peer(client)  # one that is never chosen is still owed its score and a goodbye
        self._report("ended", await self._part.play(time.monotonic() - clock))
        path = solo.checkpoint.model(self._number)
        await asyncio.to_thread(
            self._trainer.save_model, 0 if node.is_server else node.index, self._model, path
        )
        solo.save(Progress(self._number + 1), at_once=True)
        watcher.run_ended(self._diary.finish())

    async def _limit_waiting(self) -> None:
        """A site cannot know whether a path will ever be back, so it stands still for `wait` at most."""
        links, wait = self._transport.links, max(self._solo.wait, self._transport.failure_timeout)

        def all_silent() -> bool:
            needs_peer = self._star_client or (self._node.isolated and not self._options.deadline)
            return needs_peer and bool(links) and all(link.silent > wait for link in links.values())

        await self._transport.until(all_silent)
        self._part.stop(
            f"{'the server' if self._star_client else 'every peer'} was silent for {format_seconds(wait)}"
        )

    def _enter(self, now: float, *event: object) -> None:
        self._solo.checkpoint.note(self._number, now, *event)
        self._diary.enter(self._node.index, now, *event)

    def _report(self, name: str, /, *details: Any) -> None:
        event: tuple[Any, ...] = name, *details
        match event:
            case "trained", round, diverged, head:
                self._enter(self._transport.now(), name, round, diverged)
                if self._star_client:  # its rounds end here
                    self._model, self._trained_round = (
                        Weights(self._model.shared, head),
                        0 if diverged else round,
                    )
                    self._save(round)
            case "round_ended", round, phase, participants, *weights:
                self._close(round, phase, participants, Weights(*weights))
                self._save(round)
                if self._node.is_server:
                    self._share_score(round)
            case "rounds_skipped", last, *weights:
                self._close(last, "", [], Weights(*weights) if weights else self._model)
            case _:
                self._enter(self._transport.now(), name, *details)

    def _close(self, round: int, phase: str, participants: list[int], weights: Weights) -> None:
        scores, place, self._model = self._solo.scores, None, weights
        if not self._node.is_server and round > self._diary.recorder.tracker.rounds_over:
            place = len(scores)
            scores.append(self._trainer.evaluate([self._node.index], weights, tuning=self._options.tuning))
        self._enter(self._transport.now(), "closed", round, phase, participants, place)

    def _save(self, round: int) -> None:
        node = self._node
        state = {} if node.is_server else self._trainer.export_state(node.index)
        # A server must never resume with a round that its clients have left behind.
        self._solo.save(
            Progress(self._number, round, weights=self._model, trainer=state), at_once=node.is_server
        )

    def _share_score(self, round: int) -> None:
        last = round == self._node.total_rounds
        if last or not self._scores_ride:
            frame = pack(Message(WEIGHTS, round, 0, {WEIGHTS: self._model.shared}))
            self._transport.newest_score = frame
            for link in self._transport.links.values():
                if link.connection and (
                    last or link.connection.backlog < len(frame)
                ):  # a slow client misses some
                    link.connection.write(Tag.SCORE, frame)

    def _take_score(self, peer: int, frame: bytes) -> None:
        message = FrameCoder(None, self._model.shared).decode(frame)
        if message.kind != WEIGHTS or WEIGHTS not in message.fields or "offset" in message.fields:
            raise FrameError("a model to score holds no weights")
        self._transport.validator.check(message)
        self._score_servers(message.round, message)

    def _overhear(self, message: Message) -> None:
        if self._scores_ride and message.kind == WEIGHTS:
            self._score_servers(message.round - 1, message)

    def _score_servers(self, round: int, message: Message) -> None:
        if round > self._diary.recorder.tracker.rounds_over:
            weights = Weights(message[WEIGHTS], self._model.private)
            self._close(round, "", [self._node.index] if self._trained_round == round else [], weights)
