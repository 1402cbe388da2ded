"""The `data` section. A key that does not apply to the source is refused if given, and is not dumped."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from firma_net.data.arrays import Arrays, ArraysInMemory
from firma_net.data.images import IMAGE_SETS
from firma_net.data.source import DIGITS, DataSource, arrays_of, is_table, table_file
from firma_net.files import files_of
from firma_net.settings import Caseless, Count, Number, Settings, UserPath, one_or_many, resolve_path
from firma_net.units import Fraction

TEST_SHARE = 0.2

PartitionKind = Literal["iid", "dirichlet", "label-skew", "shards"]
_PARTITION_KEYS = {
    "alpha": ("dirichlet", 0.5),
    "primary_classes": ("label-skew", 1),
    "classes_per_client": ("shards", 2),
}

Value = TypeVar("Value")


def _only_if(applies: bool, value: Value | None, default: Value | None, why_not: str) -> Value | None:
    """Refuses a value for a key that does not apply, and fills in the default of one that does."""
    if not applies and value is not None:
        raise ValueError(f"would do nothing: {why_not}; leave it out")
    return default if applies and value is None else value


class _OmitsUnusedKeys(Settings):
    model_config = ConfigDict(validate_default=True)

    @model_serializer(mode="wrap")
    def _leave_out_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if value is not None}


class PartitionSettings(_OmitsUnusedKeys):
    """How pooled samples are partitioned among the clients."""

    kind: Annotated[PartitionKind, Caseless] = Field(
        default="iid", description="iid, dirichlet, label-skew, or shards of a few classes each."
    )
    alpha: Number | None = Field(
        default=None, gt=0, le=1e9, description="For dirichlet: the smaller, the more skewed (default 0.5)."
    )
    primary_classes: Count | None = Field(
        default=None, ge=1, description="For label-skew: how many classes a client favours (default 1)."
    )
    classes_per_client: Count | None = Field(
        default=None, ge=1, description="For shards: how many classes a client has (default 2)."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, value: object) -> object:
        return {"kind": value} if isinstance(value, str) else value

    @field_validator(*_PARTITION_KEYS)
    @classmethod
    def _fits_kind(cls, value: float | None, info: ValidationInfo) -> float | None:
        kind, default = _PARTITION_KEYS[str(info.field_name)]
        return _only_if(info.data.get("kind", kind) == kind, value, default, f"it is for kind: {kind}")


def _tokenizer(name: str, info: ValidationInfo) -> str:
    folder = resolve_path(Path(name), info)
    return str(folder) if (folder / "tokenizer.json").is_file() else name


def _existing(path: Path) -> Path:
    if not path.exists():
        raise ValueError(f"there is no folder {path}")
    return path


ColumnName = Annotated[
    str,
    BeforeValidator(
        lambda name: str(name) if type(name) in (int, float, bool) else name,
        json_schema_input_type=str | float | bool,
    ),
]
ColumnNames = Annotated[
    tuple[ColumnName, ...], one_or_many(str | int | float, list[str | float] | str | float)
]
PartitionOrWord = Annotated[
    PartitionSettings,
    BeforeValidator(
        lambda value: value,
        json_schema_input_type=PartitionSettings | PartitionKind,
    ),
]


class DataSettings(_OmitsUnusedKeys):
    """Where the samples come from, and who owns which."""

    # A validator sees the fields above its own, so the order matters.
    samples_per_client: Count | None = Field(
        default=None, ge=1, le=10**7, description="For estimate: stands for data that are not at hand."
    )
    classes: Count | None = Field(
        default=None, ge=2, le=10**5, description="With samples_per_client: how many classes (default 10)."
    )
    sample_shape: tuple[Annotated[Count, Field(ge=1)], ...] | None = Field(
        default=None,
        min_length=1,
        description="With samples_per_client: the shape of a model's input (default [1, 8, 8], as digits).",
    )
    source: DataSource = Field(
        default=None,
        description="digits (the default), mnist, fashion-mnist, cifar10, a .npz, .csv or .parquet file, "
        "or one table for each site.",
    )
    folder: Annotated[UserPath, AfterValidator(_existing)] | None = Field(
        default=None,
        description="Where a named set's files already lie; without it they are downloaded once.",
    )
    test: Annotated[Path, AfterValidator(table_file)] | None = Field(
        default=None,
        description="For a table: a file of test rows. If it names no sites, all clients share it.",
    )
    text: ColumnName | None = Field(
        default=None, description="For a table: a column of texts, as the only input."
    )
    tokenizer: Annotated[str, AfterValidator(_tokenizer)] | None = Field(
        default=None, description="With text: a model's name on the Hugging Face Hub, or its folder."
    )
    max_tokens: Count | None = Field(
        default=None, ge=2, le=10**6, description="With text: where a longer one is cut (default 128)."
    )
    label: ColumnName | None = Field(default=None, description="For a table: the column to predict.")
    label_groups: dict[ColumnName, ColumnNames] | None = Field(
        default=None,
        min_length=2,
        description="The classes to predict, each with the labels that it takes in.",
    )
    positive: ColumnName | None = Field(
        default=None, description="The class whose recall and AUC count; of two, by default the second."
    )
    client_column: ColumnName | None = Field(
        default=None, description="For a table: the column that names each row's site; a site is a client."
    )
    ignore: ColumnNames | None = Field(
        default=None, description="For a table: columns to leave out, such as ids."
    )
    categorical: ColumnNames | None = Field(
        default=None, description="For a table: columns whose values are categories, whatever they look like."
    )
    missing: ColumnNames | dict[ColumnName, ColumnNames] | None = Field(
        default=None,
        description="For a table: further marks of a missing value, for all columns or by column.",
    )
    decimal: Literal[".", ","] | None = Field(
        default=None, description="For a table: the decimal mark, where its numbers leave that open."
    )
    test_share: Annotated[Fraction, Field(gt=0, lt=1)] | None = Field(
        default=None,
        description="The share held out for testing, if the source has no test set (default 20%).",
    )
    test_seed: Count | None = Field(
        default=None, ge=0, lt=2**63, description="Holds out the same test rows whatever the scenario's seed."
    )
    validation_share: Annotated[Fraction, Field(gt=0, lt=1)] | None = Field(
        default=None, description="Score on this share of each client's training rows, and use no test row."
    )
    samples: Count | None = Field(
        default=None, ge=1, description="Use only this many training samples, and test samples in proportion."
    )
    partition: PartitionOrWord | None = Field(
        default=None,
        description="How samples are shared out, unless the data name their owners (default iid).",
    )

    @field_validator(
        "classes", "sample_shape", "source", "samples", "label_groups", "positive", "validation_share"
    )
    @classmethod
    def _fits_placeholder(cls, value: object, info: ValidationInfo) -> object:
        if "samples_per_client" not in info.data:  # that key is invalid, and is reported itself
            return value
        placeholder = info.data["samples_per_client"] is not None
        default = {"classes": 10, "sample_shape": (1, 8, 8), "source": DIGITS}.get(str(info.field_name))
        if info.field_name in ("classes", "sample_shape"):
            return _only_if(placeholder, value, default, "it goes with samples_per_client")
        return _only_if(not placeholder, value, default, "samples_per_client stands in for real data")

    @field_validator(
        "folder", "test", "text", "label", "client_column", "ignore", "categorical", "missing", "decimal"
    )
    @classmethod
    def _fits_source(cls, value: object, info: ValidationInfo) -> object:
        if "source" not in info.data:
            return value
        source = info.data["source"]
        if info.field_name == "folder":
            return _only_if(
                isinstance(source, str) and source in IMAGE_SETS,
                value,
                None,
                f"it is for {', '.join(IMAGE_SETS)}",
            )
        if info.field_name == "label" and value is None and is_table(source) and not info.data.get("text"):
            raise ValueError("a table needs a label: the name of the column to predict")
        return _only_if(is_table(source), value, None, "it is for a .csv or .parquet source")

    @field_validator("tokenizer", "max_tokens")
    @classmethod
    def _goes_with_text(cls, value: object, info: ValidationInfo) -> object:
        if "text" not in info.data:
            return value
        if info.data["text"] and info.field_name == "tokenizer" and value is None:
            raise ValueError("a text needs a tokenizer, such as distilbert/distilgpt2")
        return _only_if(bool(info.data["text"]), value, 128, "it goes with data.text")

    @field_validator("label_groups")
    @classmethod
    def _each_label_once(cls, groups: dict[str, tuple[str, ...]] | None) -> object:
        for label, count in Counter(label for labels in (groups or {}).values() for label in labels).items():
            if count > 1:
                raise ValueError(f"names the label '{label}' twice")
        return groups

    @field_validator("test_share")
    @classmethod
    def _needs_split(cls, value: float | None, info: ValidationInfo) -> float | None:
        if "source" not in info.data:
            return value
        source = info.data["source"]
        arrays = arrays_of(source)
        unsplit = "x_test" not in arrays.shapes if arrays else is_table(source) and not info.data.get("test")
        return _only_if(unsplit, value, TEST_SHARE, "these data come with their test set")

    @field_validator("test_seed")
    @classmethod
    def _needs_held_out_rows(cls, value: int | None, info: ValidationInfo) -> int | None:
        is_held_out = info.data.get("source") == DIGITS or info.data.get("test_share", True)
        return _only_if(bool(is_held_out), value, None, "no test rows are held out from these data")

    @field_validator("partition")
    @classmethod
    def _needs_owners(cls, value: PartitionSettings | None, info: ValidationInfo) -> PartitionSettings | None:
        if not {"source", "client_column"} <= info.data.keys():
            return value
        if info.data["source"] is None:
            return _only_if(False, value, None, "samples_per_client gives every client the same mix")
        arrays = arrays_of(info.data["source"])
        has_sites = info.data["client_column"] is not None or isinstance(info.data["source"], dict)
        pooled = "client_train" not in arrays.shapes if arrays else not has_sites
        return _only_if(pooled, value, PartitionSettings(), "the data already say which client owns each row")

    @property
    def holds_out_test_rows(self) -> bool:
        return self.source == DIGITS or self.test_share is not None

    @property
    def arrays(self) -> Arrays | None:
        """The source, if it is an .npz file or data in memory."""
        return arrays_of(self.source)

    @property
    def tables(self) -> dict[str, Path]:
        """The source's tables, by site if there is one for each."""
        if isinstance(self.source, dict):
            return self.source
        return {"": self.source} if is_table(self.source) else {}

    @property
    def files(self) -> list[Path]:
        """All the user's files that are read."""
        sources = [*self.tables.values(), self.test] if self.tables else [self.source]
        return [file for source in sources if isinstance(source, Path) for file in files_of(source)]

    @property
    def in_memory(self) -> bool:
        """Whether a dump needs `save_arrays` to write SAVED_ARRAYS beside it."""
        return isinstance(self.source, ArraysInMemory)

    def save_arrays(self, path: Path) -> None:
        """Write data in memory as an .npz file that gives the same shards."""
        self.source.save(path)
