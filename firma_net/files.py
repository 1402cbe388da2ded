"""Writing files so that a crash, a power cut or a full disk leaves each of them whole or absent."""

import contextlib
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from firma_net.errors import InputError


@contextlib.contextmanager
def staged_files(folder: Path, scratch: Path | None = None, *, last: str = "") -> Iterator[Path]:
    """Gives a scratch folder. If the block ends without an error, its files replace those in `folder`.

    The file named `last` vouches for the others: the old one goes first, and the new one comes last.
    """
    scratch = scratch or folder / "staging"
    shutil.rmtree(scratch, ignore_errors=True)  # a killed command may have left it
    scratch.mkdir()
    try:
        yield scratch
        files = sorted(
            (path for path in scratch.rglob("*") if path.is_file()), key=lambda path: path.name == last
        )
        for file in files:
            with file.open("rb") as written:
                os.fsync(written.fileno())
        if last:
            (folder / last).unlink(missing_ok=True)
        for file in files:
            place = folder / file.relative_to(scratch)
            place.parent.mkdir(parents=True, exist_ok=True)
            file.replace(place)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def check_vacant(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is already in use; name a new or empty folder, so that nothing is lost")


def make_numbered_folder(wanted: Path) -> Path:
    """Make the folder. If its name is taken, even by a command that runs now, a number is added."""
    folder = wanted
    for number in itertools.count(2):
        try:
            folder.mkdir(parents=True)
            break
        except OSError as error:
            if not folder.exists():
                raise InputError(f"cannot write to {folder}: {error.strerror}") from None
            folder = wanted.with_name(f"{wanted.name}-{number}")
    return folder


def files_of(path: Path) -> list[Path]:
    """The file itself, or all the files below a folder."""
    return sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]


def version_of(path: Path) -> tuple[int, int, int]:
    """It changes whenever the file does, so a cache can hold it in its key."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns
