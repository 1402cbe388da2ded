"""The modules beside a user's file."""

import sys

import pytest

from firma_net.user_code import code_version, load_function

IMPORTS = {
    "module": "import helper\ndef get(): return helper.VALUE",
    "lazy": "def get():\n    from helper import VALUE\n    return VALUE",
    "package": "import parts.inner\ndef get(): return parts.inner.get()",
    "folder": "from loose import inner\ndef get(): return inner.get()",
}


def write(folder, main, value):
    lazy = "def get():\n    import helper\n    return helper.VALUE"
    files = {
        "main.py": main,
        "helper.py": f"VALUE = {value}\nclass Thing: value = VALUE",
        "parts/__init__.py": "from . import inner",
        "parts/inner.py": lazy,
        "loose/inner.py": lazy,
        "numpy/notes.txt": "",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return f"{folder}/main.py:get"


@pytest.mark.parametrize("style", IMPORTS)
def test_each_folder_has_its_own_modules(tmp_path, monkeypatch, style):
    references = [write(tmp_path / str(value), IMPORTS[style], value) for value in (1, 2)]
    monkeypatch.syspath_prepend(tmp_path / "1")  # as the working directory often is
    first, second = map(load_function, references)
    assert (first(), second(), first()) == (1, 2, 1)
    assert "helper" not in sys.modules


@pytest.mark.parametrize("style", IMPORTS)
def test_an_edited_helper_is_read_anew(tmp_path, style):
    reference = write(tmp_path, IMPORTS[style], 1)
    assert load_function(reference)() == 1
    before = code_version(reference)
    assert code_version(reference) == before
    write(tmp_path, IMPORTS[style], 2)
    assert code_version(reference) != before
    assert load_function(reference)() == 2


def test_pickle_and_importlib_find_the_same_neighbour(tmp_path):
    main = """
import importlib, pickle, helper, numpy
def get():
    assert importlib.import_module("helper") is helper and numpy.pi
    return pickle.loads(b"chelper\\nThing\\n.").value
"""
    assert [load_function(write(tmp_path / str(value), main, value))() for value in (1, 2)] == [1, 2]


def test_a_worker_builds_each_folders_own_model(start, make_shards, tmp_path):
    main = """
from torch import nn
def get():
    import helper
    return nn.Sequential(nn.Linear(12, helper.VALUE), nn.Linear(helper.VALUE, 3))
"""
    for folder, width in (("a", 2), ("b", 4), ("a", 5)):
        with start(make_shards(), factory=write(tmp_path / folder, main, width)) as trainer:
            assert len(trainer.first_weights()) == 16 * width + 3
