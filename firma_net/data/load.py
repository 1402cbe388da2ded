"""Loads the samples that the `data` section names, and partitions them among the clients."""

import hashlib
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from firma_net.data import images, labels
from firma_net.data.partition import assign_owners, group_rows
from firma_net.data.pool import PooledData
from firma_net.data.sampling import hold_out, subsample
from firma_net.data.settings import TEST_SHARE, DataSettings
from firma_net.data.shards import Shards, Split, TaskName
from firma_net.data.source import DIGITS
from firma_net.errors import InputError
from firma_net.files import version_of
from firma_net.streams import derive_seed

if TYPE_CHECKING:
    from firma_net.data.tables import TabularData


def client_names(settings: DataSettings) -> tuple[str, ...] | None:
    """The clients' names, or None if the data do not name their owners."""
    if settings.partition is not None or settings.source is None:
        return None
    return arrays.owners()[0] if (arrays := settings.arrays) else _table(settings).names


def load_shards(
    settings: DataSettings,
    clients: int,
    seed: int,
    *,
    features: bool = True,
    task: TaskName = "classification",
) -> Shards:
    """Loads every client's shard. Without `features`, rows and labels are the same but `x` may be None."""
    if settings.source is None:
        return _placeholder_shards(settings, clients, task)
    if settings.tables:
        table = _table(settings)
        pool = table.encode(_select(table.pool(task), settings, seed))
    elif arrays := settings.arrays:
        pool = _select(arrays.pool(features, task), settings, seed)
    elif settings.source == DIGITS:
        pool = _select(_digits(_test_seed(settings, seed)), settings, seed)
    else:
        files = images.locate(settings.source, settings.folder)
        read = _read_images if features else _read_labels
        pool = _select(read(settings.source, files, _file_versions(files)), settings, seed)
    if task == "next-token":
        pool = _with_next_tokens(pool)
    return _partition(pool, settings, clients, seed, task)


def fingerprint(settings: DataSettings) -> str:
    """A hash of the data's content. It does not depend on the path or on the other settings."""
    digest = hashlib.sha256()
    if settings.in_memory:
        for key in sorted(settings.source.shapes):
            array = np.ascontiguousarray(settings.source.read(key))
            digest.update(f"{key} {array.dtype} {array.shape}".encode())
            digest.update(array.view(np.uint8).data)
    elif _is_image_set(settings):
        files = images.locate(settings.source, settings.folder)
        digest.update(_hash_image_files(files, _file_versions(files)))
    for file in [images.digits_file()] if settings.source == DIGITS else settings.files:
        digest.update(_hash_file(file))
    return digest.hexdigest()


def _is_image_set(settings: DataSettings) -> bool:
    return isinstance(settings.source, str) and settings.source in images.IMAGE_SETS


def forget_samples() -> None:
    """Clears the caches of loaded data."""
    for cache in (_read_images, _read_labels, _read_table, _digits):
        cache.cache_clear()


def _hash_file(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}") from error


# A sweep loads the same data many times. The cache keys hold the files' versions, so an edit causes a reload.


def _file_versions(files: tuple[Path, ...]) -> object:
    return tuple(map(version_of, files))


@lru_cache(maxsize=8)
def _hash_image_files(files: tuple[Path, ...], versions: object) -> bytes:
    return b"".join(map(_hash_file, files))


@lru_cache(maxsize=1)
def _read_images(name: str, files: tuple[Path, ...], versions: object) -> PooledData:
    return images.read_images(name, files, features=True)


@lru_cache(maxsize=1)
def _read_labels(name: str, files: tuple[Path, ...], versions: object) -> PooledData:
    return images.read_images(name, files, features=False)


def _table(settings: DataSettings) -> "TabularData":
    return _read_table(settings.model_dump_json(), _file_versions(tuple(settings.files)))


@lru_cache(maxsize=1)
def _read_table(settings: str, versions: object) -> "TabularData":
    from firma_net.data.tables import TabularData

    return TabularData(DataSettings.model_validate_json(settings))


@lru_cache(maxsize=16)
def _digits(seed: int) -> PooledData:
    return hold_out(images.read_digits(), TEST_SHARE, seed)


def _test_seed(settings: DataSettings, seed: int) -> int:
    return seed if settings.test_seed is None else settings.test_seed


def _select(pool: PooledData, settings: DataSettings, seed: int) -> PooledData:
    if settings.label_groups:
        pool = labels.group_classes(pool, settings.label_groups)
    if settings.test_share is not None:
        pool = hold_out(pool, settings.test_share, _test_seed(settings, seed))
    return pool if settings.samples is None else subsample(pool, settings.samples, seed)


def _with_next_tokens(pool: PooledData) -> PooledData:
    assert pool.test is not None
    train, test = (
        labels.next_tokens(part, pool.input_names, "data.source") for part in (pool.train, pool.test)
    )
    highest = max(
        int(np.max(array)) for part in (train, test) for array in (part.x, part.target) if array is not None
    )
    return replace(pool, train=train, test=test, vocabulary=pool.vocabulary or highest + 1)


def _partition(pool: PooledData, settings: DataSettings, clients: int, seed: int, task: TaskName) -> Shards:
    train, test = pool.train, pool.test
    assert test is not None
    if settings.partition is None:
        assert pool.names is not None and train.owner is not None
        if clients != len(pool.names):
            raise InputError(
                f"clients is {clients:,}, but the data name {len(pool.names):,}; leave clients out"
            )
        if not (sizes := np.bincount(train.owner, minlength=clients)).all():
            raise InputError(f"client '{pool.names[sizes.argmin()]}' has no rows to train on")
        owners = train.owner, test.owner
    else:
        _check_enough(settings, clients, len(train.y), len(test.y))
        owners = assign_owners(settings.partition, train.y, test.y, len(pool.classes), clients, seed)
    if settings.validation_share:
        owned = replace(pool, train=replace(train, owner=owners[0]))
        split = hold_out(owned, settings.validation_share, derive_seed(seed, "validation"))
        train, test = split.train, split.test
        assert test is not None and train.owner is not None
        owners = train.owner, test.owner
    test_rows = (np.arange(len(test.y)),) * clients if owners[1] is None else group_rows(owners[1], clients)
    redraw = None if train.origin is None else partial(settings.source.datasets.read_at, train.origin)
    measured = train.target if task == "regression" and train.target is not None else np.zeros(1)
    return Shards(
        names=pool.names or _numbered(clients),
        classes=pool.classes,
        sample_shape=pool.sample_shape,
        train=Split(train.x, train.y, group_rows(owners[0], clients), train.target, redraw),
        test=Split(test.x, test.y, test_rows, test.target),
        scale=pool.scale,
        shift=pool.shift,
        numbered=_is_image_set(settings) and not settings.label_groups,
        task=task,
        positive=labels.positive_class(pool.classes, settings.positive),
        target_scale=float(measured.std()) or 1.0,
        target_shift=float(measured.mean()),
        vocabulary=pool.vocabulary,
        input_names=pool.input_names,
        encoding=pool.encoding,
        class_totals=tuple(np.bincount(train.y, minlength=len(pool.classes)).tolist()),
        notes=pool.notes,
    )


def _check_enough(settings: DataSettings, clients: int, train: int, test: int) -> None:
    if clients <= min(train, test):
        return
    more = "a larger data.samples" if settings.samples else "more data"
    if settings.source == DIGITS and not settings.samples:
        more = "source: mnist (10,000 test samples)"
    raise InputError(
        f"{clients:,} clients need a training and a test sample each, but there are only {train:,} training "
        f"and {test:,} test samples. Use at most {min(train, test):,} clients, or {more}; "
        "for time and bytes alone, estimate takes data: {samples_per_client: 500}"
    )


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


def _placeholder_shards(settings: DataSettings, clients: int, task: TaskName) -> Shards:
    """Shards for `samples_per_client`. All clients share one array of rows, so they cost no memory."""
    assert settings.samples_per_client and settings.classes and settings.sample_shape
    rows = np.arange(settings.samples_per_client)
    split = Split(None, rows % settings.classes, (rows,) * clients)
    names, classes = _numbered(clients), _numbered(settings.classes)
    return Shards(names, classes, settings.sample_shape, split, split, task=task, vocabulary=settings.classes)
