"""The two ways in which firma-net fails. Their text is for the user, and is shown without a traceback."""

import traceback
from pathlib import Path


class InputError(ValueError):
    """Something that the user supplied is wrong. Nothing has been written."""


class RunError(RuntimeError):
    """A run could not go on."""


def users_traceback(error: BaseException) -> str:
    """The error's traceback, from the first frame on that is not firma-net's."""
    frames = error.__traceback__
    while frames and Path(frames.tb_frame.f_code.co_filename).is_relative_to(Path(__file__).parent):
        frames = frames.tb_next
    ours = frames is None and not isinstance(error, SyntaxError)
    report = traceback.TracebackException(type(error), error, error.__traceback__ if ours else frames)
    report.stack[:] = [
        frame for frame in report.stack if not frame.filename.endswith("firma_net/user_code.py")
    ]
    return "".join(report.format()).rstrip()
