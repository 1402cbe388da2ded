"""Download a named set once, to the user's cache. A file appears there whole and verified, or not at all."""

import os
import tarfile
import tempfile
from collections.abc import Mapping
from pathlib import Path

from platformdirs import user_cache_path

from firma_net.errors import InputError

CACHE_VARIABLE = "FIRMA_NET_CACHE"


def cache_folder() -> Path:
    return Path(os.environ.get(CACHE_VARIABLE) or user_cache_path("firma-net")).expanduser().absolute()


class _ProgressBar:
    """What pooch calls of tqdm's interface, drawn by rich on standard error if that is a terminal."""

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
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):  # the nodes of a real run all start at once
            for name, md5 in checksums.items():
                if (folder / name).exists():
                    continue
                bar = _ProgressBar(name)
                downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=2**16, timeout=30)
                with bar.progress:
                    pooch.retrieve(url + name, f"md5:{md5}", name, folder, downloader=downloader)
                if name.endswith(".tar.gz"):
                    _unpack(folder / name)
    except (OSError, ValueError) as error:  # requests raises the first, and a wrong checksum the second
        addresses = "".join(f"\n  {url}{name}" for name in checksums)
        raise InputError(
            f"the download failed: {error}\nFetch these by hand:{addresses}\n"
            f"and put them in {folder}, or point to them with data.folder; {CACHE_VARIABLE} moves the cache."
        ) from error


def _unpack(path: Path) -> None:
    """Unpacked, the labels can be read in a fraction of the time."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch, tarfile.open(path) as archive:
        archive.extractall(scratch, filter="data")
        for entry in Path(scratch).iterdir():
            if not (path.parent / entry.name).exists():
                entry.rename(path.parent / entry.name)
