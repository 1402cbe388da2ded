"""The two tables that are streamed to disk as a run goes, since they grow with every message."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self, TextIO

MESSAGE_COLUMNS = (
    "run,label,round,step,kind,source,target,sent_seconds,ended_seconds,message_bytes,wire_bytes,delivered\n"
)
COMPUTE_COLUMNS = "run,label,round,node,start_seconds,end_seconds\n"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def escape_formula(text: str) -> str:
    """`text` as a spreadsheet shows it and does not run it. `unescape_formula` undoes this."""
    return "'" + text if text.startswith(_FORMULA_STARTS) else text


def unescape_formula(cell: str) -> str:
    return cell.removeprefix("'")


@functools.lru_cache(maxsize=1024)
def cell(text: str) -> str:
    """One CSV cell. The logs format their own rows, which takes half as long as the csv module does."""
    text = escape_formula(text)
    return '"' + text.replace('"', '""') + '"' if any(mark in text for mark in ',"\r\n') else text


class Logs:
    """A run with more than `max_messages` has no rows in messages.csv, since a part would mislead."""

    FILES = ("messages.csv", "compute.csv")

    def __init__(
        self, messages: TextIO, compute: TextIO, first_run: int = 0, max_messages: int | None = None
    ) -> None:
        self.messages, self.compute = messages, compute
        self._max_messages = math.inf if max_messages is None else max_messages
        self._runs, self._run_begins_at, self._run_messages = first_run, 0, 0
        messages.write(MESSAGE_COLUMNS)
        compute.write(COMPUTE_COLUMNS)

    @classmethod
    @contextlib.contextmanager
    def open(cls, folder: Path, max_messages: int | None, first_run: int = 0) -> Iterator[Self]:
        with contextlib.ExitStack() as stack:
            paths = (folder / name for name in cls.FILES)
            messages, compute = (
                stack.enter_context(p.open("w", newline="", encoding="utf-8")) for p in paths
            )
            yield cls(messages, compute, first_run, max_messages)

    def begin_run(self, label: str) -> str:
        """What each row of the next run starts with."""
        self._runs += 1
        self._run_begins_at, self._run_messages = self.messages.tell(), 0
        return f"{self._runs - 1},{cell(label)}"

    def admit_message(self) -> bool:
        """Whether the run's next message gets a row. The first one too many removes the run's rows."""
        if self._run_messages == self._max_messages:
            self.messages.truncate(self.messages.seek(self._run_begins_at))
        self._run_messages += 1
        return not self.too_many_messages

    @property
    def too_many_messages(self) -> bool:
        """In the run that began last."""
        return self._run_messages > self._max_messages


OpenLogs = Callable[[], contextlib.AbstractContextManager[Logs | None]]
