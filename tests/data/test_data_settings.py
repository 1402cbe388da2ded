from pathlib import Path

import jsonschema
import numpy as np
import pytest
from pydantic import ValidationError

from firma_net.data.settings import DataSettings

VALID = [
    {},
    {"source": " MNIST", "folder": ".", "partition": "IID", "samples": 100},
    {"partition": "dirichlet"},
    {"partition": {"kind": "label-skew", "primary_classes": 2}},
    {
        "source": "t.csv",
        "label": 3,
        "client_column": "site",
        "ignore": "id",
        "missing": [-9.5],
        "decimal": ",",
    },
    {"source": "owned.npz", "test_share": "25%"},
    {"samples_per_client": 500},
]


@pytest.fixture
def validate(tmp_path):
    (tmp_path / "t.csv").touch()
    np.savez(tmp_path / "owned.npz", x_train=[1, 2], y_train=[0, 1], client_train=[0, 0])
    np.savez(tmp_path / "bad.npz", y_train=[1, 2])
    return lambda given: DataSettings.model_validate(given, context={"folder": tmp_path})


@pytest.mark.parametrize("given", VALID)
def test_a_dump_validates_again_from_any_folder(validate, given):
    settings = validate(given)
    dump = settings.model_dump(mode="json")
    assert DataSettings.model_validate(dump, context={"folder": Path("/elsewhere")}) == settings
    assert DataSettings.model_validate(settings.model_dump()) == settings
    jsonschema.validate(dump, DataSettings.model_json_schema())


def test_defaults_are_filled_in_and_unused_keys_left_out():
    assert DataSettings().model_dump(mode="json") == {"source": "digits", "partition": {"kind": "iid"}}
    assert DataSettings(partition="Dirichlet").partition.model_dump() == {"kind": "dirichlet", "alpha": 0.5}


def test_the_schema_takes_the_short_forms():
    schema = jsonschema.Draft202012Validator(DataSettings.model_json_schema())
    assert schema.is_valid({"partition": "iid", "ignore": "id"})
    assert not schema.is_valid({"partition": "skewed"})


@pytest.mark.parametrize(
    ("given", "key", "message"),
    [
        ({"source": "minst"}, "source", "did you mean 'mnist'"),
        ({"source": "t.xlsx", "label": "y"}, "source", "file ending in .npz"),
        ({"source": "absent.csv"}, "source", "there is no file"),
        ({"source": "bad.npz"}, "source", "lacks x_train"),
        ({"source": "t.csv"}, "label", "needs a label"),
        ({"label": "y"}, "label", "would do nothing"),
        ({"folder": "."}, "folder", "would do nothing"),
        ({"source": "mnist", "folder": "absent"}, "folder", "there is no folder"),
        ({"test_share": 0.5}, "test_share", "would do nothing"),
        ({"classes": 3}, "classes", "goes with samples_per_client"),
        ({"samples": True}, "samples", "expected a number"),
        ({"samples_per_client": 0, "classes": 3}, "samples_per_client", "greater than"),
        ({"samples_per_client": 5, "source": "mnist"}, "source", "would do nothing"),
        ({"samples_per_client": 5, "partition": "iid"}, "partition", "would do nothing"),
        ({"source": "owned.npz", "partition": "iid"}, "partition", "already say"),
        (
            {"source": "t.csv", "label": "y", "client_column": "s", "partition": "iid"},
            "partition",
            "already say",
        ),
        ({"partition": {"alpha": 0.1}}, "partition.alpha", "for kind: dirichlet"),
        ({"partition": {"kind": "dirichlet", "alpha": 0}}, "partition.alpha", "greater than 0"),
        ({"partition": {"kind": "dirichelt", "alpha": 1}}, "partition.kind", "'dirichlet'"),
    ],
)
def test_one_mistake_gives_one_message_at_its_key(validate, given, key, message):
    with pytest.raises(ValidationError) as caught:
        validate(given)
    (error,) = caught.value.errors()
    assert ".".join(error["loc"]) == key
    assert message in error["msg"]
