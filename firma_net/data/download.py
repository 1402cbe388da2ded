"""Downloads a named set to the user's cache. A file appears there only when complete and verified."""

import os
import shutil
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

from firma_net.errors import InputError

CACHE_VARIABLE = "FIRMA_NET_CACHE"
RETRIES = 2


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or user_cache_path("firma-net")).expanduser().absolute()


class _ProgressBar:
    """The part of tqdm's interface that pooch uses, drawn by rich if standard error is a terminal."""

    def __init__(self, name: str) -> None:
        from rich.console import Console
        from rich.progress import DownloadColumn, Progress

        console = Console(stderr=True)
        columns = *Progress.get_default_columns(), DownloadColumn()
        quiet = not console.is_terminal
        self.progress = Progress(*columns, console=console, disable=quiet, redirect_stdout=False)
        self._task = self.progress.add_task(name)
        self.total = 0

    def update(self, count: int) -> None:
        self.progress.update(self._task, total=self.total or None, advance=count)

    def reset(self) -> None:
        self.progress.update(self._task, completed=0)

    def close(self) -> None:
        self.progress.refresh()


def download(url: str, checksums: Mapping[str, str], folder: Path) -> None:
    """Fetch the files that `folder` lacks, and unpack archives there."""
    import pooch
    from filelock import FileLock

    pooch.get_logger().setLevel("WARNING")
    registry = {name: f"md5:{md5}" for name, md5 in checksums.items()}
    files = pooch.create(folder, url, registry=registry, retry_if_failed=RETRIES)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):  # the nodes of a real run all start at once
            for name in checksums:
                if (folder / name).exists():
                    continue
                files.fetch(name, downloader=_attempt)
                if name.endswith(".tar.gz"):
                    _unpack(folder / name)
    # requests raises OSError, and a wrong checksum ValueError.
    except (OSError, ValueError, tarfile.TarError) as error:
        addresses = "".join(f"\n  {url}{name}" for name in checksums)
        raise InputError(
            f"the download failed: {error}\nFetch these by hand:{addresses}\n"
            f"and put them in {folder}, or point to them with data.folder; {CACHE_VARIABLE} moves the cache."
        ) from error


def _attempt(url: str, file: str, files: Any) -> None:
    """Makes one download attempt, with its own progress bar."""
    import pooch

    bar = _ProgressBar(url.rpartition("/")[2])
    with bar.progress:
        pooch.HTTPDownloader(progressbar=bar, chunk_size=2**16, timeout=30)(url, file, files)


def _unpack(path: Path) -> None:
    """Unpacks an archive beside itself, so that its labels can be read much faster."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch, tarfile.open(path) as archive:
        # Before Python 3.11.4 extractall has no filter. Copying only regular files keeps links out.
        for member in archive:
            target = Path(scratch, member.name)
            if ".." in Path(member.name).parts or not target.is_relative_to(scratch):
                raise tarfile.TarError(f"{path.name} holds '{member.name}', which lies outside its folder")
            if member.isfile() and (content := archive.extractfile(member)):
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file)
        for entry in Path(scratch).iterdir():
            if not (path.parent / entry.name).exists():
                entry.rename(path.parent / entry.name)
