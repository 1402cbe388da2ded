"""The `data` section. A key that does not apply to the source is refused if given, and is not dumped."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_serializer,
    model_validator,
)

from firma_net.data.arrays import Arrays, ArraysInMemory, NpzFile
from firma_net.data.images import IMAGE_SETS
from firma_net.data.memory import gather_arrays
from firma_net.settings import Caseless, Count, Number, Settings, UserPath, nearest, one_or_many, resolve_path
from firma_net.units import Fraction

DIGITS = "digits"
NAMED_SETS = (DIGITS, *IMAGE_SETS)
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
TEST_SHARE = 0.2
SAVED_ARRAYS = "data.npz"  # the file to which a run folder saves data from memory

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

    kind: Annotated[Literal["iid", "dirichlet", "label-skew"], Caseless] = Field(
        default="iid", description="Equal random shards, a Dirichlet draw for each class, or label skew."
    )
    alpha: Number | None = Field(
        default=None, gt=0, le=1e9, description="For dirichlet: the smaller, the more skewed (default 0.5)."
    )
    primary_classes: Count | None = Field(
        default=None, ge=1, description="For label-skew: how many classes a client favours (default 1)."
    )

    @model_validator(mode="before")
    @classmethod
    def _from_word(cls, value: object) -> object:
        return {"kind": value} if isinstance(value, str) else value

    @field_validator("alpha", "primary_classes")
    @classmethod
    def _fits_kind(cls, value: float | None, info: ValidationInfo) -> float | None:
        kind, default = ("dirichlet", 0.5) if info.field_name == "alpha" else ("label-skew", 1)
        return _only_if(info.data.get("kind", kind) == kind, value, default, f"it is for kind: {kind}")


def _read_source(value: object, info: ValidationInfo) -> str | Path | ArraysInMemory | None:
    if value is None or isinstance(value, ArraysInMemory):
        return value
    if isinstance(value, Mapping):
        return gather_arrays(value)
    if not isinstance(value, str | Path):
        raise ValueError(
            f"expected {', '.join(NAMED_SETS)}, a file, or from Python {{'train': …, 'test': …}}"
        )
    if (name := str(value).strip().lower()) in NAMED_SETS:
        return name
    if Path(name).suffix not in (".npz", *TABLE_SUFFIXES):
        hint = "" if Path(name).suffix else f"; {nearest(name, NAMED_SETS)}"
        raise ValueError(f"expected a named set, or a file ending in .npz, {', '.join(TABLE_SUFFIXES)}{hint}")
    # A symbolic link is not resolved, since its suffix gives the format.
    path = resolve_path(Path(value).parent, info) / Path(value).name
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    _arrays(path)  # an .npz file's keys and shapes are checked here, once
    return path


def _write_source(source: object) -> str | None:
    if isinstance(source, ArraysInMemory):
        return SAVED_ARRAYS
    return None if source is None else str(source)


def _is_table(source: object) -> bool:
    return isinstance(source, Path) and source.suffix.lower() in TABLE_SUFFIXES


def _arrays(source: object) -> Arrays | None:
    if isinstance(source, Path) and not _is_table(source):
        return NpzFile(source)
    return source if isinstance(source, ArraysInMemory) else None


def _existing(path: Path) -> Path:
    if not path.exists():
        raise ValueError(f"there is no folder {path}")
    return path


DataSource = Annotated[
    Any,
    PlainValidator(_read_source),
    PlainSerializer(_write_source, when_used="json"),
    WithJsonSchema({"type": "string", "examples": list(NAMED_SETS)}),
]
ColumnName = Annotated[
    str,
    BeforeValidator(
        lambda name: str(name) if type(name) in (int, float) else name, json_schema_input_type=str | float
    ),
]
ColumnNames = Annotated[
    tuple[ColumnName, ...], one_or_many(str | int | float, list[str | float] | str | float)
]
PartitionOrWord = Annotated[
    PartitionSettings,
    BeforeValidator(
        lambda value: value,
        json_schema_input_type=PartitionSettings | Literal["iid", "dirichlet", "label-skew"],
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
        description="digits (the default), mnist, fashion-mnist, cifar10, or a .npz, .csv or .parquet file.",
    )
    folder: Annotated[UserPath, AfterValidator(_existing)] | None = Field(
        default=None,
        description="Where a named set's files already lie; without it they are downloaded once.",
    )
    label: ColumnName | None = Field(default=None, description="For a table: the column to predict.")
    client_column: ColumnName | None = Field(
        default=None, description="For a table: the column that names each row's site; a site is a client."
    )
    ignore: ColumnNames | None = Field(
        default=None, description="For a table: columns to leave out, such as ids."
    )
    categorical: ColumnNames | None = Field(
        default=None, description="For a table: columns whose values are categories, whatever they look like."
    )
    missing: ColumnNames | None = Field(
        default=None, description="For a table: further marks of a missing value, beside empty, ? and NA."
    )
    decimal: Literal[".", ","] | None = Field(
        default=None, description="For a table: the decimal mark, where its numbers leave that open."
    )
    test_share: Annotated[Fraction, Field(gt=0, lt=1)] | None = Field(
        default=None,
        description="The share held out for testing, if the source has no test set (default 20%).",
    )
    samples: Count | None = Field(
        default=None, ge=1, description="Use only this many training samples, and test samples in proportion."
    )
    partition: PartitionOrWord | None = Field(
        default=None,
        description="How samples are shared out, unless the data name their owners (default iid).",
    )

    @field_validator("classes", "sample_shape", "source", "samples")
    @classmethod
    def _fits_placeholder(cls, value: object, info: ValidationInfo) -> object:
        if "samples_per_client" not in info.data:  # that key is invalid, and is reported itself
            return value
        placeholder = info.data["samples_per_client"] is not None
        default = {"classes": 10, "sample_shape": (1, 8, 8), "source": DIGITS}.get(str(info.field_name))
        if info.field_name in ("classes", "sample_shape"):
            return _only_if(placeholder, value, default, "it goes with samples_per_client")
        return _only_if(not placeholder, value, default, "samples_per_client stands in for real data")

    @field_validator("folder", "label", "client_column", "ignore", "categorical", "missing", "decimal")
    @classmethod
    def _fits_source(cls, value: object, info: ValidationInfo) -> object:
        if "source" not in info.data:
            return value
        source = info.data["source"]
        if info.field_name == "folder":
            return _only_if(source in IMAGE_SETS, value, None, f"it is for {', '.join(IMAGE_SETS)}")
        if info.field_name == "label" and value is None and _is_table(source):
            raise ValueError("a table needs a label: the name of the column to predict")
        return _only_if(_is_table(source), value, None, "it is for a .csv or .parquet source")

    @field_validator("test_share")
    @classmethod
    def _needs_split(cls, value: float | None, info: ValidationInfo) -> float | None:
        if "source" not in info.data:
            return value
        source = info.data["source"]
        arrays = _arrays(source)
        unsplit = "x_test" not in arrays.shapes if arrays else _is_table(source)
        return _only_if(unsplit, value, TEST_SHARE, "these data come with their test set")

    @field_validator("partition")
    @classmethod
    def _needs_owners(cls, value: PartitionSettings | None, info: ValidationInfo) -> PartitionSettings | None:
        if not {"source", "client_column"} <= info.data.keys():
            return value
        if info.data["source"] is None:
            return _only_if(False, value, None, "samples_per_client gives every client the same mix")
        arrays = _arrays(info.data["source"])
        pooled = "client_train" not in arrays.shapes if arrays else info.data["client_column"] is None
        return _only_if(pooled, value, PartitionSettings(), "the data already say which client owns each row")

    @property
    def arrays(self) -> Arrays | None:
        """The source, if it is an .npz file or data in memory."""
        return _arrays(self.source)

    @property
    def in_memory(self) -> bool:
        """Whether a dump needs `save_arrays` to write SAVED_ARRAYS beside it."""
        return isinstance(self.source, ArraysInMemory)

    def save_arrays(self, path: Path) -> None:
        """Write data in memory as an .npz file that gives the same shards."""
        self.source.save(path)
