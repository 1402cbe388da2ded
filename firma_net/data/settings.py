"""The `data` section. A key that does not apply to the source is refused if given, and is not dumped."""

import re
from collections import Counter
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
from firma_net.files import files_of
from firma_net.settings import Caseless, Count, Number, Settings, UserPath, nearest, one_or_many, resolve_path
from firma_net.units import Fraction

DIGITS = "digits"
NAMED_SETS = (DIGITS, *IMAGE_SETS)
TABLE_SUFFIXES = (".csv", ".tsv", ".parquet")
TEST_SHARE = 0.2
SAVED_ARRAYS = "data.npz"  # the file to which a run folder saves data from memory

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


def _read_source(value: object, info: ValidationInfo) -> str | Path | dict[str, Path] | ArraysInMemory | None:
    """A mapping of paths holds one table for each site."""
    if value is None or isinstance(value, ArraysInMemory):
        return value
    if isinstance(value, list | tuple) and value and all(isinstance(each, str | Path) for each in value):
        return _by_stem([_table_file(each, info) for each in value])
    if isinstance(value, Mapping):
        if not value or not all(isinstance(each, str | Path) for each in value.values()):
            return gather_arrays(value)
        return _site_files({str(site): _table_file(file, info) for site, file in value.items()})
    if not isinstance(value, str | Path):
        raise ValueError(f"expected {', '.join(NAMED_SETS)}, files, or from Python {{'train': …, 'test': …}}")
    if (name := str(value).strip().lower()) in NAMED_SETS:
        return name
    if (path := _located(value, info)).is_dir():
        return _folder_source(path)
    if Path(name).suffix not in (".npz", *TABLE_SUFFIXES):
        hint = "" if Path(name).suffix else f"; {nearest(name, NAMED_SETS)}"
        kinds = f"a named set, a folder, or a file ending in .npz, {', '.join(TABLE_SUFFIXES)}"
        raise ValueError(f"expected {kinds}{hint}")
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    _arrays(path)  # an .npz file's keys and shapes are checked here, once
    return path


def _located(value: str | Path, info: ValidationInfo) -> Path:
    """A symbolic link is not resolved, since its suffix gives the format."""
    return resolve_path(Path(value).parent, info) / Path(value).name


def _table_file(value: object, info: ValidationInfo) -> Path:
    if not isinstance(value, str | Path) or not _is_table(path := _located(value, info)):
        raise ValueError(f"expected a file ending in {', '.join(TABLE_SUFFIXES)}, not {value}")
    if not path.exists():
        raise ValueError(f"there is no file {path}")
    return path


def _folder_source(folder: Path) -> Path | dict[str, Path]:
    """The parts of a Parquet data set are one table. Other files are one for each site."""
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith((".", "_", "~")))
    is_in_parts = any(re.match(r".+=|part[-._]?\d|[\da-f]{32}-", entry.name) for entry in entries)
    if (is_in_parts or folder.suffix == ".parquet") and any(folder.rglob("*.parquet")):
        return folder
    if not (files := [entry for entry in entries if entry.is_file() and _is_table(entry)]):
        raise ValueError(f"{folder} holds no file ending in {', '.join(TABLE_SUFFIXES)}")
    return _by_stem(files)


def _by_stem(files: list[Path]) -> dict[str, Path]:
    if len(sites := {file.stem: file for file in files}) < len(files):
        raise ValueError("two of these files would give one site's name; write {site: file, …}")
    return _site_files(sites)


def _site_files(sites: dict[str, Path]) -> dict[str, Path]:
    if {"train", "test"} & {name.lower() for name in sites}:
        raise ValueError("give the training rows' files as `source`, and the test rows' as `data.test`")
    return sites


def _write_source(source: object) -> object:
    if isinstance(source, dict):
        return {site: str(file) for site, file in source.items()}
    return SAVED_ARRAYS if isinstance(source, ArraysInMemory) else source and str(source)


def _is_table(source: object) -> bool:
    if isinstance(source, Path):
        return source.suffix.lower() in TABLE_SUFFIXES or source.is_dir()
    return isinstance(source, dict)


def _arrays(source: object) -> Arrays | None:
    if isinstance(source, Path) and not _is_table(source):
        return NpzFile(source)
    return source if isinstance(source, ArraysInMemory) else None


def _tokenizer(name: str, info: ValidationInfo) -> str:
    folder = resolve_path(Path(name), info)
    return str(folder) if (folder / "tokenizer.json").is_file() else name


def _existing(path: Path) -> Path:
    if not path.exists():
        raise ValueError(f"there is no folder {path}")
    return path


DataSource = Annotated[
    Any,
    PlainValidator(_read_source),
    PlainSerializer(_write_source, when_used="json"),
    WithJsonSchema({"type": ["string", "array", "object"], "examples": list(NAMED_SETS)}),
]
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
    test: Annotated[Path, AfterValidator(_table_file)] | None = Field(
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
        if info.field_name == "label" and value is None and _is_table(source) and not info.data.get("text"):
            raise ValueError("a table needs a label: the name of the column to predict")
        return _only_if(_is_table(source), value, None, "it is for a .csv or .parquet source")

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
        arrays = _arrays(source)
        unsplit = "x_test" not in arrays.shapes if arrays else _is_table(source) and not info.data.get("test")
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
        arrays = _arrays(info.data["source"])
        has_sites = info.data["client_column"] is not None or isinstance(info.data["source"], dict)
        pooled = "client_train" not in arrays.shapes if arrays else not has_sites
        return _only_if(pooled, value, PartitionSettings(), "the data already say which client owns each row")

    @property
    def holds_out_test_rows(self) -> bool:
        return self.source == DIGITS or self.test_share is not None

    @property
    def arrays(self) -> Arrays | None:
        """The source, if it is an .npz file or data in memory."""
        return _arrays(self.source)

    @property
    def tables(self) -> dict[str, Path]:
        """The source's tables, by site if there is one for each."""
        if isinstance(self.source, dict):
            return self.source
        return {"": self.source} if _is_table(self.source) else {}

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
