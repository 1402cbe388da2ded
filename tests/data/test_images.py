import gzip
import hashlib
import io
import struct
import subprocess
import sys
import tarfile
import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.datasets import load_digits

from firma_net.data.download import download
from firma_net.data.images import CIFAR_ARCHIVE, CIFAR_FILES, IDX_FILES, IMAGE_SETS, read_digits
from firma_net.data.load import fingerprint, load_shards
from firma_net.data.settings import DataSettings
from firma_net.errors import InputError

PIXELS = np.random.default_rng(0).integers(256, size=(10, 3 * 32 * 32), dtype=np.uint8)
LABELS = np.arange(10, dtype=np.uint8)


def write_idx(folder, ending=".gz"):
    folder.mkdir(parents=True, exist_ok=True)
    images = struct.pack(">4I", 0x803, 10, 28, 28) + PIXELS[:, :784].tobytes()
    labels = struct.pack(">2I", 0x801, 10) + LABELS.tobytes()
    for name, content in zip(IDX_FILES, [images, labels] * 2, strict=True):
        (folder / f"{name}{ending}").write_bytes(gzip.compress(content) if ending else content)


def write_cifar(folder):
    content = np.column_stack([LABELS, PIXELS]).tobytes()
    with tarfile.open(folder / CIFAR_ARCHIVE, "w:gz") as archive:
        for name in CIFAR_FILES:
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def load(source, folder=None, **options):
    return load_shards(DataSettings(source=source, folder=folder), 2, 0, **options)


def test_digits_are_scikit_learns_split_80_20_and_divided_by_16():
    pool, theirs = read_digits(), load_digits()
    assert np.array_equal(pool.train.x[:, 0], theirs.images)
    assert np.array_equal(pool.train.y, theirs.target)
    shards = load("digits")
    assert (shards.train.x.shape, shards.test.x.shape) == ((1437, 1, 8, 8), (360, 1, 8, 8))
    seen = np.concatenate([shards.train.x, shards.test.x]) * shards.scale + shards.shift
    assert sorted(seen.reshape(-1, 64).tolist()) == sorted((theirs.data / 16).tolist())
    assert load("digits").train.x is shards.train.x


def test_digits_need_no_heavy_import():
    code = (
        "import sys; from firma_net.data.load import *; load_shards(DataSettings(), 2, 0);"
        "print({'sklearn', 'pandas', 'scipy', 'torch', 'pooch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(("below", "ending"), [("", ".gz"), ("", ""), ("MNIST/raw", ""), ("mnist", ".gz")])
def test_mnist_is_found_as_people_keep_it(tmp_path, below, ending):
    write_idx(tmp_path / below, ending)
    shards, labels_only = load("mnist", tmp_path), load("mnist", tmp_path, features=False)
    assert np.array_equal(shards.test.x, PIXELS[:, :784].reshape(10, 1, 28, 28))
    assert (np.array([0, 255]) * shards.scale + shards.shift).ravel() == pytest.approx([-1, 1])
    assert labels_only.train.x is None
    assert np.array_equal(labels_only.train.rows, shards.train.rows)
    assert load("mnist", tmp_path).train.x is shards.train.x


@pytest.mark.parametrize("given", ["packed", f"packed/{CIFAR_ARCHIVE}", "", "cifar-10-batches-bin"])
def test_cifar_is_found_as_people_keep_it(tmp_path, given):
    (tmp_path / "packed").mkdir()
    write_cifar(tmp_path / "packed")
    with tarfile.open(tmp_path / "packed" / CIFAR_ARCHIVE) as archive:
        (tmp_path / "cifar-10-batches-bin").mkdir()
        for member in archive:
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    shards = load("cifar10", tmp_path / given)
    assert shards.train.y.tolist() == list(range(10)) * 5
    blue = (shards.test.x * shards.scale + shards.shift)[:, 2].reshape(10, -1)
    assert np.allclose(blue, (PIXELS[:, 2048:] / 255 - 0.4465) / 0.2010, atol=1e-5)


def test_absent_or_changed_files_are_noticed(tmp_path):
    with pytest.raises(InputError, match="does not hold mnist: expected train-images"):
        load("mnist", tmp_path)
    write_idx(tmp_path, ending="")
    settings = DataSettings(source="mnist", folder=tmp_path)
    before = fingerprint(settings)
    load("mnist", tmp_path)
    path = tmp_path / IDX_FILES[0]
    path.write_bytes(path.read_bytes()[:-784])
    assert fingerprint(settings) != before
    with pytest.raises(InputError, match="cut short"):
        load("mnist", tmp_path)


def test_the_real_sets(shared):
    mnist, cifar = load("mnist", shared / "data"), load("cifar10", shared / "data")
    assert mnist.train.y[:5].tolist() == [5, 0, 4, 1, 9]
    assert mnist.train.x.mean() / 255 == pytest.approx(0.1307, abs=1e-4)
    assert np.bincount(cifar.train.y).tolist() == [5000] * 10
    centred = cifar.train.x.mean(axis=(0, 2, 3))[:, None, None] * cifar.scale + cifar.shift
    assert abs(centred).max() < 1e-3
    with pytest.raises(InputError, match="holds mnist, not fashion-mnist"):
        load("fashion-mnist", shared / "data" / "mnist")


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder behind a loopback server, which stands for the sets' publishers."""
    folder = tmp_path / "served"
    write_idx(folder)
    write_cifar(folder)
    monkeypatch.setenv("FIRMA_NET_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    with HTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=folder)) as server:
        for name, images in IMAGE_SETS.items():
            sums = {file: hashlib.md5((folder / file).read_bytes()).hexdigest() for file in images.downloads}
            local = replace(images, url=f"http://127.0.0.1:{server.server_port}/", downloads=sums)
            monkeypatch.setitem(IMAGE_SETS, name, local)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield folder
        server.shutdown()


@pytest.mark.parametrize("name", IMAGE_SETS)
def test_a_set_is_downloaded_once_and_silently(served, name, capfd, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "0")
    assert load(name).test.y.tolist() == list(range(10))
    assert capfd.readouterr() == ("", "")
    for file in served.iterdir():
        file.unlink()
    assert load(name, features=False).test.y.tolist() == list(range(10))


def test_a_terminal_gets_a_progress_bar(served, capfd, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    load("cifar10")
    out, err = capfd.readouterr()
    assert out == ""
    assert "100%" in err


@pytest.mark.parametrize("fault", [lambda file: file.unlink(), lambda file: file.write_text("<html>")])
def test_a_failed_download_leaves_nothing_and_says_where_to_put_the_files(served, tmp_path, fault):
    fault(served / f"{IDX_FILES[0]}.gz")
    cache = tmp_path / "cache" / "mnist"
    with pytest.raises(InputError, match=f"put them in {cache}"):
        load("mnist")
    assert not list(cache.iterdir())
    write_idx(cache, ending="")
    assert len(load("mnist").train.y) == 10


def test_a_download_that_is_cut_short_is_retried(served, monkeypatch):
    shares = [0.99, 0.99, 1]

    def send(self, source, target):
        content = source.read()
        target.write(content[: int(shares.pop(0) * len(content))])

    monkeypatch.setattr(QuietHandler, "copyfile", send)
    assert load("cifar10").test.y.tolist() == list(range(10))
    assert not shares


def test_unpacking_needs_no_extraction_filter(served, tmp_path, monkeypatch):
    monkeypatch.delattr(tarfile.TarFile, "extractall")
    load("cifar10")
    unpacked = tmp_path / "cache" / "cifar10" / "cifar-10-batches-bin"
    assert {file.name for file in unpacked.iterdir()} == set(CIFAR_FILES)


@pytest.mark.parametrize("name", ["../stray", "{folder}/stray"])
def test_an_archive_writes_nothing_outside_its_folder(served, tmp_path, name):
    with tarfile.open(served / "odd.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo(name.format(folder=tmp_path)), io.BytesIO())
    checksums = {"odd.tar.gz": hashlib.md5((served / "odd.tar.gz").read_bytes()).hexdigest()}
    with pytest.raises(InputError, match="outside its folder"):
        download(IMAGE_SETS["cifar10"].url, checksums, tmp_path / "cache")
    assert not list(tmp_path.rglob("stray"))
