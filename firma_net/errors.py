"""The two ways in which firma-net fails. Their text is for the user, and is shown without a traceback."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MAX_MISTAKES_SHOWN = 40

KeyPath = tuple[str, ...]  # list positions and node numbers are strings here too


class InputError(ValueError):
    """Something that the user supplied is wrong. Nothing has been written."""


@dataclass(frozen=True, kw_only=True)
class Mistake:
    """One thing that is wrong in the user's settings."""

    text: str  # a whole sentence, which names the key
    path: KeyPath = ()
    kind: str = "value_error"  # one of pydantic's error types, or "repeated_key"
    line: int = 0  # 0 if the value is not from a file
    origin: str = ""  # the override that gave the value, such as --set
    condition: str = ""  # the varied values with which it occurs, in a sweep

    def __str__(self) -> str:
        text = self.text
        if self.origin:
            text = f"{self.origin} {text}"
        elif self.line:
            text = f"line {self.line}: {text}"
        return f"with {self.condition}: {text}" if self.condition else text


class SettingsError(InputError):
    """Reports all the mistakes in `subject` together, and each of them once."""

    def __init__(self, subject: str, mistakes: Iterable[Mistake]) -> None:
        distinct = {str(mistake): mistake for mistake in mistakes}
        self.subject, self.mistakes = subject, tuple(distinct.values())
        count = len(distinct)
        noun = "mistake" if count == 1 else "mistakes"
        lines = [f"{subject} has {count} {noun}:", *list(distinct)[:MAX_MISTAKES_SHOWN]]
        if count > MAX_MISTAKES_SHOWN:
            lines.append(f"and {count - MAX_MISTAKES_SHOWN} more")
        super().__init__("\n  ".join(lines))

    def __reduce__(self) -> tuple[Any, ...]:
        """Errors cross process boundaries, and pickle would pass only the text to `__init__`."""
        return type(self), (self.subject, self.mistakes)


class RunError(RuntimeError):
    """A run could not go on."""


def users_traceback(error: BaseException) -> str:
    """The error's traceback, starting at the first frame outside firma-net."""
    frames = error.__traceback__
    while frames and Path(frames.tb_frame.f_code.co_filename).is_relative_to(Path(__file__).parent):
        frames = frames.tb_next
    ours = frames is None and not isinstance(error, SyntaxError)
    report = traceback.TracebackException(type(error), error, error.__traceback__ if ours else frames)
    report.stack[:] = [
        frame for frame in report.stack if not frame.filename.endswith("firma_net/user_code.py")
    ]
    return "".join(report.format()).rstrip()


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Puts `subject`, such as a file's name, before the text of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from error
