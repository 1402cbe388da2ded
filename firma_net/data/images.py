"""The named image sets, read from their published files. Pixels are kept as uint8."""

import gzip
import hashlib
import importlib.util
import math
import struct
import tarfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from firma_net.data.download import cache_folder, download
from firma_net.data.pool import PooledData, Samples
from firma_net.errors import InputError

IDX_FILES = tuple(
    f"{part}-{kind}-ubyte" for part in ("train", "t10k") for kind in ("images-idx3", "labels-idx1")
)
CIFAR_FILES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")
CIFAR_ARCHIVE = "cifar-10-binary.tar.gz"
MAX_FILE_BYTES = 10**9
NUMERALS = tuple("0123456789")


@dataclass(frozen=True)
class ImageSet:
    url: str
    downloads: dict[str, str]  # each file's MD5
    subfolders: tuple[str, ...]  # where, below a folder, other tools leave the files
    classes: tuple[str, ...]
    shape: tuple[int, int, int] = (1, 28, 28)
    files: tuple[str, ...] = IDX_FILES
    mean: tuple[float, ...] = (0.5,)
    deviation: tuple[float, ...] = (0.5,)
    labels_md5: str = ""  # of the training labels, which tells apart sets whose files have the same names


def _idx_downloads(checksums: str) -> dict[str, str]:
    return {f"{file}.gz": md5 for file, md5 in zip(IDX_FILES, checksums.split(), strict=True)}


IMAGE_SETS = {
    "mnist": ImageSet(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        _idx_downloads(
            "f68b3c2dcbeaaa9fbdd348bbdeb94873 d53e105ee54ea40749a09fcbcd1e9432 "
            "9fb629c4189551a2d022fa330f9573f3 ec29112dd5afa0611ce80d1b7f02629c"
        ),
        ("mnist", "raw", "MNIST/raw"),
        NUMERALS,
        labels_md5="e86ee40d66677c011a9abda399ec8c4d",
    ),
    "fashion-mnist": ImageSet(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        _idx_downloads(
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d 25c81989df183df01b3e8a0aad5dffbe "
            "bef4ecab320f06d8554ea6380940ec79 bb300cfdad3c16e7a12a480ee83cd310"
        ),
        ("fashion-mnist", "raw", "FashionMNIST/raw"),
        (
            "T-shirt",
            "trouser",
            "pullover",
            "dress",
            "coat",
            "sandal",
            "shirt",
            "sneaker",
            "bag",
            "ankle boot",
        ),
        labels_md5="3236f6424fc25388b2834cb19942cf7e",
    ),
    "cifar10": ImageSet(
        "https://www.cs.toronto.edu/~kriz/",
        {CIFAR_ARCHIVE: "c32a1d4ab5d03f1284b67883e8d87530"},
        ("cifar-10-batches-bin", "cifar10/cifar-10-batches-bin", "cifar10"),
        ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
        shape=(3, 32, 32),
        files=CIFAR_FILES,
        mean=(0.4914, 0.4822, 0.4465),
        deviation=(0.2023, 0.1994, 0.2010),
    ),
}


def digits_file() -> Path:
    """The path of scikit-learn's copy. Importing scikit-learn to ask for it would take a second."""
    spec = importlib.util.find_spec("sklearn")
    if spec is None or spec.origin is None:
        raise InputError("digits comes with scikit-learn, which is not installed")
    return Path(spec.origin).parent / "datasets" / "data" / "digits.csv.gz"


def read_digits() -> PooledData:
    table = np.loadtxt(digits_file(), delimiter=",", dtype=np.uint8)
    samples = Samples(table[:, :-1].reshape(-1, 1, 8, 8), table[:, -1].astype(np.int64))
    scale, shift = (np.full((1, 1, 1), value, np.float32) for value in (1 / 16, 0))
    return PooledData(NUMERALS, (1, 8, 8), samples, scale=scale, shift=shift)


def locate(name: str, folder: Path | None) -> tuple[Path, ...]:
    """Finds a set's files or archive in `folder`. With no folder, it uses the cache and may download."""
    images = IMAGE_SETS[name]
    place = folder or cache_folder() / name
    if folder is None and not _find(images, place):
        download(images.url, images.downloads, place)
    if found := _find(images, place):
        return found
    wanted = f"{', '.join(images.files)}, unpacked or as .gz"
    if name == "cifar10":
        wanted = f"{CIFAR_ARCHIVE} or the files in it (the Python version needs pickle, and is not read)"
    raise InputError(f"{place} does not hold {name}: expected {wanted}. Leave data.folder out to download it")


def _find(images: ImageSet, folder: Path) -> tuple[Path, ...]:
    places = [folder, *(folder / subfolder for subfolder in images.subfolders)]
    for place in places:
        found = []
        for file in images.files:
            # Some tools unpack a file under the name that is stored in the .gz, which has a dot.
            dotted = file.replace("-idx", ".idx")
            spellings = (place / spelling for spelling in (file, f"{file}.gz", dotted))
            found += [path for path in spellings if path.is_file()][:1]
        if len(found) == len(images.files):
            return tuple(found)
    archives = [folder, *(place / CIFAR_ARCHIVE for place in places)] if images.files == CIFAR_FILES else []
    return tuple(path for path in archives if path.is_file())[:1]


def read_images(name: str, files: tuple[Path, ...], features: bool) -> PooledData:
    images = IMAGE_SETS[name]
    try:
        if images.files == CIFAR_FILES:
            train, test = _read_cifar(files, features)
        else:
            train, test = (_read_idx_pair(files[at], files[at + 1], features) for at in (0, 2))
        if (largest := max(train.y.max(), test.y.max())) >= len(images.classes):
            raise ValueError(f"there is a label {largest}")
    except (OSError, EOFError, ValueError, tarfile.TarError, zlib.error) as error:
        where = files[0] if len(files) == 1 else files[0].parent
        raise InputError(
            f"{where} does not hold an intact copy of {name} ({error}); fetch it again"
        ) from error
    md5 = hashlib.md5(train.y.astype(np.uint8).tobytes(), usedforsecurity=False).hexdigest()
    for other, known in IMAGE_SETS.items():
        if other != name and known.labels_md5 == md5:
            raise InputError(f"{files[0].parent} holds {other}, not {name}; their files have the same names")
    mean, deviation = (np.reshape(values, (-1, 1, 1)) for values in (images.mean, images.deviation))
    scale, shift = (1 / 255 / deviation).astype(np.float32), (-mean / deviation).astype(np.float32)
    return PooledData(images.classes, images.shape, train, test, scale=scale, shift=shift)


def _read_bytes(path: Path) -> bytes:
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        chunks = (file.read(2**24) for _ in range(MAX_FILE_BYTES >> 24))
        return b"".join(chunks)


def _read_idx(path: Path, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    content = _read_bytes(path)
    start = 8 + 4 * len(shape)
    count = (len(content) - start) // math.prod(shape)
    if count < 1 or content[:start] != struct.pack(f">{2 + len(shape)}I", 0x801 + len(shape), count, *shape):
        raise ValueError(f"{path.name} is cut short or in another format")
    return np.frombuffer(content, np.uint8, offset=start).reshape(count, *shape).copy()


def _read_idx_pair(images: Path, labels: Path, features: bool) -> Samples:
    x, y = _read_idx(images, (28, 28))[:, None] if features else None, _read_idx(labels, ())
    if x is not None and len(x) != len(y):
        raise ValueError(f"{images.name} has {len(x):,} images for {len(y):,} labels")
    return Samples(x, y.astype(np.int64))


def _cifar_batches(files: tuple[Path, ...]) -> Iterator[tuple[str, bytes]]:
    if len(files) > 1:
        yield from zip(CIFAR_FILES, map(_read_bytes, files), strict=True)
        return
    with tarfile.open(files[0], "r|*") as archive:
        for member in archive:
            if (name := Path(member.name).name) in CIFAR_FILES and (file := archive.extractfile(member)):
                yield name, file.read(min(member.size, MAX_FILE_BYTES))


def _read_cifar(files: tuple[Path, ...], features: bool) -> tuple[Samples, Samples]:
    record = 1 + 3 * 32 * 32  # a label, then the pixels
    batches = {}
    for name, content in _cifar_batches(files):
        if not content or len(content) % record:
            raise ValueError(f"{name} is cut short or in another format")
        records = np.frombuffer(content, np.uint8).reshape(-1, record)
        batches[name] = records if features else records[:, :1].copy()
    if lacking := [name for name in CIFAR_FILES if name not in batches]:
        raise ValueError(f"it lacks {lacking[0]}; the binary version is needed")

    def join(names: tuple[str, ...]) -> Samples:
        x = np.concatenate([batches[name][:, 1:] for name in names])
        y = np.concatenate([batches[name][:, 0] for name in names])
        return Samples(x.reshape(-1, 3, 32, 32) if features else None, y.astype(np.int64))

    return join(CIFAR_FILES[:-1]), join(CIFAR_FILES[-1:])
