"""Worker processes that share one queue of jobs. A listener thread for each worker receives its results."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import IO, Any, TypeVar

from firma_net.errors import RunError
from firma_net.learning import worker

# Short jobs are sent ahead, so that a worker never waits for this process. Long ones wait here for whichever
# worker is free first.
JOBS_AHEAD = 6
SAMPLES_AHEAD = 1500
_NO_RUN = -1

T = TypeVar("T")

_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1"),
    # Otherwise glibc hands every step's tensors back to the kernel, and they fault in again page by page.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
    # Huge pages and cheaper small allocations each save a few per cent of the time.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mxfast=0:glibc.malloc.tcache_count=200",
}


@dataclass(eq=False)
class Job:
    """A call of a Learner's method. Its weights pass both ways through a slot of shared memory.

    `fill` writes the slot before the call, and `collect` reads it afterwards.
    """

    run: int
    method: str
    arguments: tuple[object, ...] = ()
    samples: int = 0  # how many it passes through the model
    fill: Callable[[int], None] = lambda slot: None
    collect: Callable[[int, Any], Any] = lambda slot, answer: answer
    future: Future[Any] = field(default_factory=Future)


class _Worker:
    def __init__(self, number: int, device: str, own_process: bool) -> None:
        self.socket, theirs = socket.socketpair()
        for end in (self.socket, theirs):
            end.setblocking(True)
        self.connection = Connection(os.dup(self.socket.fileno()))
        self.jobs: deque[tuple[Job, int]] = deque()
        self.free_slots = list(range(number * JOBS_AHEAD, (number + 1) * JOBS_AHEAD))
        self.runs: set[int] = set()
        self.process: subprocess.Popen[bytes] | None = None
        self.thread: threading.Thread | None = None
        if not own_process:
            arguments = theirs.detach(), device
            self.thread = threading.Thread(target=worker.work, args=arguments, name="training", daemon=True)
            self.thread.start()
            return
        command = [sys.executable, "-u", "-P", "-m", worker.__name__]
        with theirs:
            self.process = subprocess.Popen(
                [*command, str(os.getpid()), str(theirs.fileno()), device],
                stdin=subprocess.DEVNULL,
                stdout=2,  # what a model prints must not land in --json's output
                pass_fds=[theirs.fileno()],
                env=os.environ | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                process_group=0,  # Ctrl-C must not reach it, even while it starts
            )

    @property
    def load(self) -> tuple[int, int]:
        return sum(job.samples for job, _ in self.jobs), len(self.jobs)

    def disconnect(self) -> None:
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def stop(self) -> None:
        self.disconnect()
        if self.process:
            self.process.kill()

    def exit_reason(self) -> str:
        code = self.process.wait() if self.process else 1
        if code == -signal.SIGKILL:
            return "a worker was killed, perhaps for lack of memory; fewer --workers need less"
        return f"a worker died ({signal.strsignal(-code) if code < 0 else f'exit status {code}'})"


class WorkerPool:
    """Runs jobs on `count` processes, or on one thread of this process if `count` is 0."""

    def __init__(self, count: int, device: str) -> None:
        self._lock = threading.Lock()
        self._waiting: deque[Job] = deque()
        self._files: dict[int, Sequence[IO[bytes]]] = {_NO_RUN: ()}
        self.failure: str | None = None
        self._workers = [_Worker(number, device, own_process=count > 0) for number in range(max(count, 1))]
        self.size = len(self._workers)
        self._listeners = [
            threading.Thread(target=self._listen, args=[w], daemon=True) for w in self._workers
        ]
        for listener in self._listeners:
            listener.start()

    def open_run(self, run: int, files: Sequence[IO[bytes]]) -> None:
        self._files[run] = files

    def close_run(self, run: int) -> None:
        with self._lock:
            del self._files[run]
            dropped = [job for job in self._waiting if job.run == run]
            self._waiting = deque(job for job in self._waiting if job.run != run)
            for each in self._workers:
                if run in each.runs:
                    each.runs.remove(run)
                    with suppress(OSError):
                        each.connection.send(("close", run))
        for job in dropped:
            job.future.cancel()

    def submit(self, job: Job) -> Future[Any]:
        with self._lock:
            if self.failure or job.run not in self._files:
                job.future.set_exception(RunError(self.failure or "the run has ended"))
            else:
                self._waiting.append(job)
                self._dispatch()
        return job.future

    def call(self, function: Callable[[], T]) -> Future[T]:
        """Runs any function that can be pickled. It may be long, so it waits for a worker that is free."""
        return self.submit(Job(_NO_RUN, "", (pickle.dumps(function),), samples=SAMPLES_AHEAD + 1))

    def close(self) -> None:
        self._fail("the workers were stopped")
        for each, listener in zip(self._workers, self._listeners, strict=True):
            listener.join()
            if each.thread:
                each.thread.join()

    def _dispatch(self) -> None:
        while self._waiting and (able := [each for each in self._workers if each.free_slots]):
            chosen = min(able, key=lambda each: each.load)
            if chosen.jobs and chosen.load[0] + self._waiting[0].samples > SAMPLES_AHEAD:
                return
            job = self._waiting.popleft()
            if job.future.set_running_or_notify_cancel():
                slot = chosen.free_slots.pop()
                chosen.jobs.append((job, slot))
                job.fill(slot)
                try:
                    self._send(chosen, job, slot)
                except OSError:  # on macOS, a dead worker does not always give a ConnectionError
                    chosen.disconnect()  # its listener then reports it

    def _send(self, to: _Worker, job: Job, slot: int) -> None:
        if job.run == _NO_RUN:
            to.connection.send(("call", *job.arguments))
            return
        if job.run not in to.runs:
            to.runs.add(job.run)
            to.connection.send(("open", job.run, len(self._files[job.run])))
            # multiprocessing's send_handle may wait for an acknowledgement, which the listener would take.
            socket.send_fds(to.socket, [b"\0"], [file.fileno() for file in self._files[job.run]])
        to.connection.send(("job", job.run, job.method, (slot, *job.arguments)))

    def _listen(self, to: _Worker) -> None:
        try:
            while True:
                self._finish_job(to, *to.connection.recv())
        except (EOFError, OSError):
            self._fail(to.exit_reason())
        except Exception as error:  # such as MemoryError; every waiting future must still be resolved
            self._fail(f"a training job's result was lost: {error!r}")
        with self._lock:
            to.connection.close()
            to.socket.close()

    def _finish_job(self, by: _Worker, answer: object, error: Exception | None) -> None:
        with self._lock:
            if self.failure:
                return
            job, slot = by.jobs[0]
            if job.run not in self._files:
                error = RunError("the run has ended")
            result = None if error else job.collect(slot, answer)
            by.jobs.popleft()
            by.free_slots.append(slot)
            self._dispatch()
        if error:
            job.future.set_exception(error)
        else:
            job.future.set_result(result)

    def _fail(self, reason: str) -> None:
        with self._lock:
            if self.failure:
                return
            self.failure = reason
            waiting, self._waiting = self._waiting, deque()
            running = [job for each in self._workers for job, _ in each.jobs]
            for each in self._workers:
                each.stop()
        for job in running + [job for job in waiting if job.future.set_running_or_notify_cancel()]:
            job.future.set_exception(RunError(reason))
