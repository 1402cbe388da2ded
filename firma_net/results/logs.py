"""The two tables that are streamed to disk as a run goes, since they grow with every message."""

import functools
from typing import TextIO

MESSAGE_COLUMNS = (
    "run,label,round,step,kind,source,target,sent_seconds,ended_seconds,message_bytes,wire_bytes,delivered\n"
)
COMPUTE_COLUMNS = "run,label,round,node,start_seconds,end_seconds\n"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


def defuse(text: str) -> str:
    """`text` as a spreadsheet shows it and does not run it. `rearm` undoes this."""
    return "'" + text if text.startswith(_FORMULA_STARTS) else text


def rearm(cell: str) -> str:
    return cell.removeprefix("'")


@functools.lru_cache(maxsize=1024)
def cell(text: str) -> str:
    """One CSV cell. The logs format their own rows, which takes half as long as the csv module does."""
    text = defuse(text)
    return '"' + text.replace('"', '""') + '"' if any(mark in text for mark in ',"\r\n') else text


class Logs:
    def __init__(self, messages: TextIO, compute: TextIO, first_run: int = 0) -> None:
        self.messages, self.compute = messages, compute
        self._runs = first_run
        messages.write(MESSAGE_COLUMNS)
        compute.write(COMPUTE_COLUMNS)

    def begin_run(self, label: str) -> str:
        """What each row of the next run starts with."""
        self._runs += 1
        return f"{self._runs - 1},{cell(label)}"
