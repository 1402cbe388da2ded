import zipfile

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from firma_net.data.load import client_names, fingerprint, load_shards
from firma_net.data.memory import gather_arrays
from firma_net.data.settings import DataSettings

X = np.arange(40, dtype=np.float32).reshape(20, 2)
Y = np.arange(20) % 2
CLEAN = {"x_train": X[:14], "y_train": Y[:14], "x_test": X[14:], "y_test": Y[14:]}


@pytest.fixture
def npz(tmp_path):
    def write(**changes):
        arrays = {key: value for key, value in (CLEAN | changes).items() if value is not None}
        np.savez_compressed(tmp_path / "data.npz", **arrays)
        return DataSettings(source=tmp_path / "data.npz")

    return write


def content(settings, clients=2):
    """Each client's name, samples and labels."""
    shards = load_shards(settings, clients, seed=0)
    owned = [
        (split.x[rows].tolist(), split.y[rows].tolist())
        for split in (shards.train, shards.test)
        for rows in split.rows
    ]
    return shards.names, shards.classes, owned


def test_an_npz_is_used_as_it_is(npz):
    shards = load_shards(npz(notes=np.zeros(3)), 2, 0)
    assert (shards.scale, shards.sample_shape, shards.classes) == (None, (2,), ("0", "1"))
    assert np.array_equal(shards.train.x, X[:14])
    assert np.array_equal(shards.test.y, Y[14:])
    assert client_names(npz()) is None


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([1, 2], ("1", "2")),
        ([-1.0, 1.0], ("-1", "1")),
        (["c9", "c10"], ("c9", "c10")),
        ([b"a", b"b"], ("a", "b")),
    ],
)
def test_labels_are_mapped(npz, labels, classes):
    y = np.array(labels)[Y, None]
    shards = load_shards(npz(y_train=y[:14], y_test=y[14:]), 2, 0)
    assert shards.classes == classes
    assert np.array_equal(shards.train.y, Y[:14])


@pytest.mark.parametrize(
    ("saved", "kept"), [("u1", "u1"), ("i4", "i8"), ("u8", "f4"), ("f8", "f4"), (">f4", "f4"), ("f2", "f4")]
)
def test_features_keep_their_values(npz, saved, kept):
    shards = load_shards(npz(x_train=X[:14].astype(saved), x_test=X[14:].astype(saved)), 2, 0)
    assert shards.test.x.dtype == kept
    assert (shards.scale is not None) == (kept == "u1")
    seen = shards.test.x if shards.scale is None else shards.test.x * shards.scale + shards.shift
    assert np.array_equal(seen, X[14:])


def test_owners_fix_the_clients_and_labels_alone_give_the_same_rows(npz):
    settings = npz(client_train=[10] * 4 + [2] * 10, client_test=[2, 10] * 3)
    assert client_names(settings) == ("2", "10")
    for features in True, False:
        shards = load_shards(settings, 2, 0, features=features)
        assert (shards.train.x is not None) == features
        assert [rows.tolist() for rows in shards.test.rows] == [[0, 2, 4], [1, 3, 5]]
    with pytest.raises(ValueError, match="clients is 3, but the data name 2"):
        load_shards(settings, 3, 0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_test": None}, "lacks y_test"),
        ({"clients_train": Y[:14]}, "did you mean 'client_train'"),
        ({"y_train": Y[:13]}, "the rows differ"),
        ({"y_train": np.eye(2)[Y[:14]]}, "one-hot"),
        ({"x_test": np.zeros((6, 3))}, r"\(2,\) in x_train, but \(3,\)"),
        ({"x_test": np.zeros((0, 2)), "y_test": []}, "no samples"),
        ({"x_train": np.where(X[:14] == 7, np.nan, 0)}, r"x_train\[3\] holds NaN"),
        ({"x_test": np.full((6, 2), 1e300)}, "too large for float32"),
        ({"x_test": X[14:].astype(str)}, "expected real numbers"),
        ({"y_train": Y[:14].astype(object)}, "pickle"),
        ({"y_train": Y[:14] + 0.5}, "task: regression"),
        ({"y_train": Y[:14].astype(str)}, "one holds text and one numbers"),
        ({"y_train": np.ones(14), "y_test": np.ones(6)}, "at least two classes"),
        ({"client_train": ["Server"] * 14, "client_test": ["Server"] * 6}, "may not be called 'Server'"),
    ],
)
def test_a_wrong_npz_is_refused(npz, changes, message):
    with pytest.raises(ValueError, match=message):
        load_shards(npz(**changes), 2, 0)


def test_an_oversized_or_broken_archive_is_refused_unread(tmp_path):
    path = tmp_path / "data.npz"
    with zipfile.ZipFile(path, "w") as archive:
        for key in "x_train", "y_train":
            with archive.open(f"{key}.npy", "w") as member:
                header = {"descr": "<i8", "fortran_order": False, "shape": (10**12,)}
                np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(ValueError, match=r"unpacks to 16\.0 TB"):
        DataSettings(source=path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ValueError, match="cannot be read"):
        DataSettings(source=path)


FORMS = {
    "arrays": lambda x, y: (x, y),
    "lists": lambda x, y: [x.tolist(), y.tolist()],
    "pandas": lambda x, y: (pd.DataFrame(x), pd.Series(y.astype(str))),
    "tensors": lambda x, y: (torch.tensor(x, requires_grad=True).bfloat16(), torch.tensor(y)),
    "dataset": lambda x, y: TensorDataset(torch.tensor(x), torch.tensor(y)),
    "samples": lambda x, y: list(zip(torch.tensor(x), torch.tensor(y), strict=True)),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_in_memory_equals_the_npz(npz, form):
    pooled = {"train": form(X[:14], Y[:14]), "test": form(X[14:], Y[14:])}
    assert content(DataSettings(source=pooled)) == content(DataSettings(source=CLEAN)) == content(npz())
    each = {
        "train": [form(X[:4], Y[:4]), form(X[4:14], Y[4:14])],
        "test": {1: form(X[16:], Y[16:]), 0: form(X[14:16], Y[14:16])},
    }
    owned = npz(client_train=[0] * 4 + [1] * 10, client_test=[0] * 2 + [1] * 4)
    assert content(DataSettings(source=each)) == content(owned)


def test_data_in_memory_are_split_per_client_and_saved_as_an_equal_file(tmp_path):
    settings = DataSettings(source={"train": {"oslo": (X[:15], Y[:15]), "bern": (X[15:], Y[15:])}})
    assert client_names(settings) == ("bern", "oslo")
    assert list(map(len, load_shards(settings, 2, 0).test.rows)) == [1, 3]
    dump = settings.model_dump(mode="json")
    assert dump == {"source": "data.npz", "test_share": "20%"}
    settings.save_arrays(tmp_path / "data.npz")
    assert content(DataSettings.model_validate(dump, context={"folder": tmp_path})) == content(settings)


def test_a_subset_leaves_no_owner_empty():
    source = {"train": [(X[:18], Y[:18]), (X[18:], Y[18:])]}
    shards = load_shards(DataSettings(source=source, samples=4), 2, 0)
    assert [list(map(len, split.rows)) for split in (shards.train, shards.test)] == [[3, 1], [1, 1]]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"train": DataLoader(FORMS["dataset"](X, Y))}, "DataLoader's .dataset"),
        ({"train": TensorDataset(torch.tensor(X))}, r"must be a pair \(x, y\)"),
        ({"train": (X, Y[1:])}, "20 samples and 19 labels"),
        ({"train": ([[1], [1, 2], [3]], [0, 1, 0])}, "samples of one shape"),
        ({"train": [(X, Y), (X[:, :1], Y)]}, "differ in shape"),
        ({"train": (X, Y), "valid": (X, Y)}, "not 'valid'"),
    ],
)
def test_wrong_data_in_memory_are_refused(source, message):
    with pytest.raises(ValueError, match=message):
        DataSettings(source=source)


def test_a_fingerprint_follows_the_content(npz):
    assert fingerprint(npz()) != fingerprint(npz(x_test=-X[14:]))
    same, copy, other = (
        DataSettings(source={"train": (x, Y.astype(str))}) for x in (X, np.asfortranarray(X), -X)
    )
    assert fingerprint(same) == fingerprint(copy) != fingerprint(other)


def test_data_frames_are_matched_by_their_columns_names():
    x, y = pd.DataFrame({"age": [30.0, 40.0], "dose": [1.0, 2.0]}), [0, 1]
    swapped = x[["dose", "age"]]
    for source in (
        {"test": (swapped, y), "train": (x, y)},
        {"train": [(x, y), (swapped, y)], "test": [(swapped, y), (x, y)]},
        {"x_test": swapped, "y_test": y, "x_train": x, "y_train": y},
    ):
        arrays = gather_arrays(source)
        assert all((arrays.read(key)[:, 0] >= 30).all() for key in ("x_train", "x_test"))
    with pytest.raises(ValueError, match="only one has 'dose'"):
        gather_arrays({"train": (x, y), "test": (x[["age"]], y)})
