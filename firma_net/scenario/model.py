"""The scenario: everything that decides a run's results."""

import io
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    create_model,
    field_validator,
    model_serializer,
    model_validator,
)
from ruamel.yaml import YAML

from firma_net.actors.config import MAX_ROUNDS
from firma_net.data.settings import DataSettings
from firma_net.data.shards import TaskName
from firma_net.learning.scoring import TASK_SCORES
from firma_net.learning.settings import ModelSettings, TrainingSettings
from firma_net.network.faults import Availability, Churn, Cut, Dropout
from firma_net.network.model import MAX_CLIENTS
from firma_net.network.settings import ComputeSettings, NetworkSettings
from firma_net.protocols.catalogue import definition, resolve_name
from firma_net.protocols.options import OptimizerOptions, Options
from firma_net.results.score_kinds import SCORE_KINDS
from firma_net.settings import Caseless, Count, Number, Settings, Text, nearest, word_for_none
from firma_net.units import Fraction, Seconds

DEFAULT_CLIENTS = 10
DEFAULT_ROUNDS = 20
DEFAULT_EVALUATIONS = 20
DEFAULT_TARGET = 0.9
MAX_MESSAGES = 100_000_000  # in one protocol's run: about an hour's work
MAX_PROTOCOLS = 100
MAX_DURATION = 1e9  # seconds


class _Named(BaseModel, defer_build=True):
    name: Annotated[str, PlainValidator(resolve_name)]

    @field_validator("name")
    @classmethod
    def _loads(cls, name: str) -> str:
        definition(name)
        return name


def _read_protocol(entry: object, info: ValidationInfo) -> Options:
    if isinstance(entry, Options):
        return entry
    if not isinstance(entry, str | Mapping):
        raise ValueError("expected a protocol's name, or {name: …} with its options")
    given = {"name": entry} if isinstance(entry, str) else dict(entry)
    if "name" not in given:
        raise ValueError("its name is missing; with options, write {name: fedavg, epochs: 5}")
    name = _Named.model_validate(given, context=info.context).name
    return definition(name).options.model_validate(given | {"name": name}, context=info.context)


def _listed(value: object) -> object:
    return value.split(",") if isinstance(value, str) else [value] if isinstance(value, Mapping) else value


def _with_labels(protocols: tuple[Options, ...]) -> tuple[Options, ...]:
    """A protocol goes by its name or, where it is listed more than once, by its name and its options."""
    unlabelled = Counter(options.name for options in protocols if not options.label)

    def label(options: Options) -> str:
        given = options.model_dump(mode="json", exclude_unset=True, exclude={"name", "label"})
        details = [f"{key}={value}" for key, value in given.items() if unlabelled[options.name] > 1]
        return options.label or " ".join([options.name.rpartition(":")[2], *details])[:200]

    return tuple(options.model_copy(update={"label": label(options)}) for options in protocols)


def _with_training(protocols: tuple[Options, ...], training: TrainingSettings) -> tuple[Options, ...]:
    """Each entry takes the `training` section's optimiser and its settings, unless it gives its own."""
    common = training.for_protocols

    def own_keys(options: Options) -> set[str]:
        keys = options.model_fields_set
        return keys | {"steps"} if keys & {"epochs", "extractor_epochs"} else keys

    taken = [
        {key: value for key, value in common.items() if key not in own_keys(options)}
        if isinstance(options, OptimizerOptions)
        else {}
        for options in protocols
    ]
    for key in common:
        if not any(key in keys for keys in taken):
            own = "own steps or epochs" if key == "steps" else "own"
            raise ValueError(
                f"training.{key} would do nothing, since each entry has its {own}; leave one out"
            )
    return tuple(
        options.model_validate({key: getattr(options, key) for key in options.model_fields_set} | own)
        if own
        else options
        for options, own in zip(protocols, taken, strict=True)
    )


Clients = Annotated[Count, Field(ge=1, le=MAX_CLIENTS)]
ProtocolEntry = Annotated[
    Options, PlainValidator(_read_protocol), PlainSerializer(lambda options: options.model_dump(mode="json"))
]


class SweepSettings(Settings):
    vary: dict[str, Any] = Field({}, description="For each key to vary, its values: a list or a range.")
    seeds: Count = Field(1, ge=1, le=10_000, description="How many seeds, counting up from `seed`.")


_TARGET_KEYS = {f"target_{name}": name for name in SCORE_KINDS}
PRESENTATION = {"name", "metric", "max_logged_messages", *_TARGET_KEYS}  # the keys that change no run
if TYPE_CHECKING:
    _Targets = Settings
else:
    _Targets = create_model(
        "Targets",
        __base__=Settings,
        **{
            f"target_{name}": (
                (Fraction if kind.unit == "fraction" else Number) | None,
                Field(None, description=f"Costs are also reported up to this {kind.title}."),
            )
            for name, kind in SCORE_KINDS.items()
        },
    )


class Scenario(_Targets):
    name: Text = Field("", description="The report's title; by default the file's name.")
    seed: Count = Field(0, ge=0, lt=2**63, description="Every random choice follows from it.")
    clients: Clients = Field(DEFAULT_CLIENTS, description="How many; data with sites of their own decide it.")
    duration: Annotated[Seconds, Field(gt=0, le=MAX_DURATION)] | None = Field(
        None, description="A time budget. With `rounds` too, the first to end counts."
    )
    rounds: Annotated[Count, Field(ge=1, le=MAX_ROUNDS)] | None = Field(
        None,
        validate_default=True,
        description=f"Rounds of training; {DEFAULT_ROUNDS} by default, but none with a `duration`.",
    )
    evaluate_every: Annotated[Seconds, Field(gt=0)] | None = Field(
        None, description="For protocols with no common rounds; by default a twentieth of the `duration`."
    )
    task: Annotated[TaskName, Caseless] = Field(
        "classification", description="classification, regression or next-token."
    )
    metric: Annotated[str, Caseless] | None = Field(
        None, description=f"What is ranked: {', '.join(SCORE_KINDS)}. By default the target's, or the task's."
    )
    data: DataSettings = Field(default_factory=DataSettings, description="The samples, and who owns which.")
    model: ModelSettings = Field(default_factory=ModelSettings, description="What is trained.")
    training: TrainingSettings = Field(
        default_factory=TrainingSettings, description="How, for every protocol."
    )
    protocols: Annotated[tuple[ProtocolEntry, ...], BeforeValidator(_listed)] = Field(
        ("fedavg", "fibfl++", "local"),
        validate_default=True,
        description="Names, or {name: …} with options; by default fedavg, fibfl++ and local.",
    )
    network: NetworkSettings = Field(default_factory=NetworkSettings, description="Links and paths.")
    compute: ComputeSettings = Field(default_factory=ComputeSettings, description="The nodes' speeds.")
    dropouts: tuple[Dropout, ...] = Field((), description="Nodes that go offline at set times.")
    churn: Churn | None = Field(None, description="Clients that come and go at random.")
    cuts: tuple[Cut, ...] = Field((), description="Links or partitions that fail at set times.")
    availability: Availability | None = Field(None, description="When each client is online, from a file.")
    max_logged_messages: Annotated[Annotated[Count, Field(ge=0)] | None, *word_for_none("unlimited")] = Field(
        100_000, description="messages.csv leaves out a run that sends more; or unlimited."
    )
    sweep: SweepSettings | None = Field(None, description="What `sweep` varies; other commands pass over it.")

    @field_validator("rounds")
    @classmethod
    def _default_rounds(cls, rounds: int | None, info: ValidationInfo) -> int | None:
        return rounds if rounds or info.data.get("duration") else DEFAULT_ROUNDS

    @field_validator("evaluate_every")
    @classmethod
    def _fits_duration(cls, interval: float | None, info: ValidationInfo) -> float | None:
        if interval is None or "duration" not in info.data:
            return interval
        if not (duration := info.data["duration"]):
            raise ValueError("would do nothing without a `duration`")
        if not 1 <= duration / interval <= MAX_ROUNDS:
            raise ValueError(f"must give from 1 to {MAX_ROUNDS:,} evaluations in the `duration`")
        return interval

    @field_validator("protocols")
    @classmethod
    def _check_protocols(cls, protocols: tuple[Options, ...], info: ValidationInfo) -> tuple[Options, ...]:
        if not 1 <= len(protocols) <= MAX_PROTOCOLS:
            raise ValueError(f"expected from 1 to {MAX_PROTOCOLS} protocols")
        protocols = _with_labels(protocols)
        if training := info.data.get("training"):
            protocols = _with_training(protocols, training)
        if (model := info.data.get("model")) and model.private and not any(p.uses_head for p in protocols):
            raise ValueError(
                "model.private would do nothing, since none of these keeps a private head; "
                "add one that does, such as fedrep, or leave model.private out"
            )
        label, times = Counter(options.label for options in protocols).most_common(1)[0]
        if times > 1:
            raise ValueError(f"'{label}' is listed {times} times; give each its own label")
        clients, rounds = info.data.get("clients", 1), info.data.get("rounds") or 1
        for options in protocols:
            messages = options.planned_messages(clients, rounds)
            if max(messages, clients * rounds) > MAX_MESSAGES:
                raise ValueError(
                    f"{options.label} with {clients:,} clients and {rounds:,} rounds takes {messages:,} "
                    f"messages and {clients * rounds:,} trainings; the limit for each is {MAX_MESSAGES:,}"
                )
        return protocols

    @model_validator(mode="after")
    def _fits_task(self) -> Self:
        names, data = TASK_SCORES[self.task].names, self.data
        if len(targets := [key for key in _TARGET_KEYS if getattr(self, key) is not None]) > 1:
            raise ValueError(
                f"{' and '.join(targets)} each give a target; keep one, and set the other to null"
            )
        for key, name in (("metric", self.metric), *((key, _TARGET_KEYS[key]) for key in targets)):
            if name and name not in names:
                raise ValueError(f"{key}: {self.task} has no metric '{name}'; {nearest(name, names)}")
        for_classes = {"data.label_groups": data.label_groups, "data.positive": data.positive}
        for key, given in (for_classes | {"training.class_weights": self.training.class_weights}).items():
            if given and self.task != "classification":
                raise ValueError(f"{key} would do nothing, since {self.task} has no classes")
        if self.task != "classification" and isinstance(data.source, str):
            raise ValueError(f"{data.source} has classes; for {self.task}, give data.source your own file")
        if data.tables and self.task == "next-token" and (data.label or not data.text):
            raise ValueError("for next-token, a table needs data.text, and no data.label")
        if data.tables and self.task != "next-token" and not data.label:
            raise ValueError("data.label is missing; to predict the text itself, use `task: next-token`")
        return self

    @model_serializer(mode="wrap")
    def _only_its_target(self, write: SerializerFunctionWrapHandler) -> dict[str, Any]:
        dump = write(self)
        targets = {key: value for key in _TARGET_KEYS if (value := dump.pop(key, None)) is not None}
        return {**dump, **targets}

    @property
    def ranking(self) -> dict[str, Any]:
        """`metric`, `target_metric` and `target`. Only accuracy has a target by default."""
        targets = {
            name: getattr(self, key) for key, name in _TARGET_KEYS.items() if getattr(self, key) is not None
        }
        metric = self.metric or next(iter(targets), TASK_SCORES[self.task].names[0])
        has_default = metric == "accuracy" and self.task == "classification"
        name, target = next(iter(targets.items()), (metric, DEFAULT_TARGET if has_default else None))
        return {"metric": metric, "target_metric": name, "target": target}

    @property
    def holds_code(self) -> bool:
        """Whether it has a function or a Dataset from Python, of which no hash can tell what it will do."""
        has_datasets = self.data.in_memory and self.data.source.datasets is not None
        return callable(self.model.factory) or callable(self.training.loss) or has_datasets

    @property
    def evaluation_interval(self) -> float | None:
        return self.evaluate_every or (self.duration and self.duration / DEFAULT_EVALUATIONS)

    @property
    def has_faults(self) -> bool:
        return bool(self.dropouts or self.churn or self.cuts or self.availability)

    def to_yaml(self) -> str:
        """With every default filled in, and every path absolute."""
        writer, text = YAML(), io.StringIO()
        writer.width = 1000
        writer.dump(self.model_dump(mode="json"), text)
        return text.getvalue()
