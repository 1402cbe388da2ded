"""The options that protocols have in common."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    Field,
    PlainSerializer,
    PlainValidator,
    TypeAdapter,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from firma_net.actors.config import RunConfig
from firma_net.actors.topology import TOPOLOGIES
from firma_net.actors.validator import MessageSchema
from firma_net.learning import settings as learning
from firma_net.learning.trainer import ModelProfile, Part, Phase, Training
from firma_net.protocols.mixing import Mixing
from firma_net.results.records import TopologyName
from firma_net.settings import SERVER, Caseless, Count, NodeName, Number, Settings, Text, nearest
from firma_net.units import Fraction, Seconds
from firma_net.wire.codecs import CodecSettings

MAX_EPOCHS = 10_000
# Near every protocol's best on the four named data sets; benchmarks/default_rates.py measures that.
DEFAULT_RATES = {"sgd": 0.02, "adam": 0.001, "adamw": 0.001}
_RATES_IN_WORDS = ", ".join(f"{rate} for {name}" for name, rate in DEFAULT_RATES.items())
Epochs = Annotated[Count, Field(ge=1, le=MAX_EPOCHS)]
Optimizer = Annotated[learning.Optimizer, Field(description="The optimiser: sgd, adam or adamw.")]
LearningRate = Annotated[Number, Field(gt=0, description="The optimiser's step size.")]
Retention = Annotated[Fraction, Field(description="γ: the share of its own weights that a client keeps.")]
Coding = Annotated[
    CodecSettings,
    Field(description="float32, float16, int8, int4, int2, sign, top-k or {kind: top-k, keep: 10%}."),
]
HeadEpochs = Annotated[
    Epochs, Field(description="Epochs on the head, each round; fedavg-ft: before scoring.")
]


def ring_order(*words: str, description: str) -> tuple[object, ...]:
    """Annotations for a ring's `order`: one of `words`, or a list of all the clients."""
    as_names = TypeAdapter(tuple[NodeName, ...])

    def read(value: object, info: ValidationInfo) -> str | tuple[str, ...]:
        if not isinstance(value, list | tuple):
            if (word := str(value).strip().lower()) not in words:
                raise ValueError(f"expected a list of the clients, or a word; {nearest(word, words)}")
            return word
        order = as_names.validate_python(value, context=info.context)
        clients = [name for name in (info.context or {}).get("nodes", order) if name != SERVER]
        if SERVER in order:
            raise ValueError("a ring has no server")
        if twice := [name for name, count in Counter(order).items() if count > 1]:
            raise ValueError(f"names client {twice[0]} twice")
        if missing := sorted(set(clients) - set(order)):
            raise ValueError(f"must list every client, and lacks {len(missing)}: {', '.join(missing[:5])}")
        return order

    def write(order: str | tuple[str, ...]) -> Any:
        return order if isinstance(order, str) else as_names.dump_python(order, mode="json")

    schema = WithJsonSchema({"anyOf": [{"enum": list(words)}, {"type": "array"}]})
    return PlainValidator(read), PlainSerializer(write), schema, Field(description=description)


class Options(Settings):
    """A protocol's entry in the scenario. A subclass adds options, and says what the protocol is like."""

    unsupported_keys: ClassVar[Mapping[str, str]] = {
        "order": "this protocol has no ring whose order could be set",
        "share": "this protocol leaves no choice of what is shared",
    }
    topology: ClassVar[TopologyName] = "graph"
    shares_head: ClassVar[bool] = False  # whether `node.shared` is the whole model, and not θ alone
    # Whether, with no faults or deadline, it learns the same and sends the same sizes on every network.
    lock_step: ClassVar[bool] = False
    relays: ClassVar[bool] = False  # a star's clients also speak with each other
    # Nobody waits for anybody, so the messages that are under way when it ends are of no use.
    asynchronous: ClassVar[bool] = False
    # Whether its messages are as large with few clients as with many, so that `inspect` can scale them up.
    scales: ClassVar[bool] = False

    name: str = Field(description="A built-in protocol, or file.py:function.")
    label: Text = Field("", description="Its name in the results; by default `name`.")
    codec: Coding = CodecSettings()
    deadline: Annotated[Seconds, Field(gt=0)] | None = Field(
        None, description="How long after its start a node ends a round with whatever has arrived."
    )

    @property
    def tuning(self) -> Phase | None:
        """What a star's client does to a copy of the model before it is scored."""
        return None

    @property
    def sends_head(self) -> bool:
        return self.shares_head

    def shared_size(self, profile: ModelProfile) -> int:
        return profile.extractor_size + (profile.head_size if self.sends_head else 0)

    @property
    def uses_head(self) -> bool:
        """Whether it matters to this protocol which layers are the head."""
        return bool(self.tuning) or (not self.sends_head and TOPOLOGIES[self.topology].communicates)

    def planned_messages(self, clients: int, rounds: int) -> int:
        """How many messages a run without faults sends, so that an absurd one is refused at once."""
        return rounds * clients * min(2, clients - 1)

    @property
    def wire_copies(self) -> int:
        """How many copies of the shared weights a simulation holds for a client's frames and codec."""
        topology = TOPOLOGIES[self.topology]
        if not topology.communicates:
            return 0
        kept = 2 if self.codec.build() else 0 if topology.has_server else 1
        return kept + (2 if self.asynchronous else 0)  # for messages that wait to be read

    @property
    def optimizer_copies(self) -> int:
        """How many copies of the model a client's optimiser keeps from round to round."""
        return 0

    def active_share(self, clients: int) -> float:
        """The share of the clients that train at one time."""
        return 1.0

    def message_schema(self, clients: int, classes: int) -> MessageSchema | None:
        """All that it sends, so that any other frame is refused. None if it does not say."""
        return None

    @property
    def broadcasts_exact_model(self) -> bool:
        """Whether each round's result reaches every star client exactly, as the next round's message."""
        return False

    # What `inspect` shows.

    @property
    def reorders_ring(self) -> bool:
        return False

    def sample_run(self, rounds: int | None) -> tuple[Self, int]:
        """Options and a number of rounds for a short run that has one round of each kind.

        An ordinary round opens no connection, whose first message may be larger.
        """
        most = 6 if self.asynchronous else 2
        return self, min(rounds or most, most)

    def mixing_rounds(self, config: RunConfig) -> list[Mixing]:
        """How fast its mixing spreads weights among the clients."""
        return []


class ShareOptions(Options):
    """For a protocol that works with private heads and without. `shares_head` is then only the default."""

    share: Annotated[Literal["all", "extractor"], Caseless] | None = Field(
        None, description="What leaves a client: all of the model, or only the extractor."
    )

    @model_validator(mode="after")
    def _shares_by_default(self) -> Self:
        vars(self)["share"] = self.share or ("all" if self.shares_head else "extractor")
        return self

    @property
    def sends_head(self) -> bool:
        return self.share == "all"


class RingOptions(Options):
    """For a protocol on a `Ring`, which starts in the order that the scenario gives."""

    topology: ClassVar[TopologyName] = "ring"

    order: Annotated[
        str | tuple[str, ...],
        *ring_order(
            "identity", "nearest", description="identity; nearest, by region and latency; or a list."
        ),
    ] = "identity"


class OptimizerOptions(Options):
    optimizer: Optimizer = "sgd"
    learning_rate: LearningRate = Field(
        default_factory=float, description=f"The optimiser's step size; by default {_RATES_IN_WORDS}."
    )
    momentum: Fraction = Field(0.9, lt=1, description="SGD's momentum, or Adam's β₁.")
    proximal: Number = Field(0.0, ge=0, description="FedProx's μ: the loss gains μ/2·‖w − w_start‖².")
    weight_decay: learning.WeightDecay | None = Field(
        None, description="As in torch.optim; by default 0.01 for adamw, and otherwise none."
    )
    schedule: learning.RateSchedule = Field(
        "constant", description="constant, or a rate that falls to zero over the run: cosine or linear."
    )
    clip: learning.Clip | None = Field(None, description="The largest norm of a step's gradient.")
    steps: learning.Steps | None = Field(None, description="Local steps in each phase, in place of epochs.")

    @model_validator(mode="after")
    def _rate_suits_optimizer(self) -> Self:
        vars(self)["learning_rate"] = self.learning_rate or DEFAULT_RATES[self.optimizer]
        return self

    @model_validator(mode="after")
    def _steps_or_epochs(self) -> Self:
        for key in ("epochs", "extractor_epochs") if self.steps else ():
            if (field := type(self).model_fields.get(key)) and getattr(self, key) != field.default:
                raise ValueError(f"`{key}` would do nothing beside `steps`; leave one out")
        return self

    @property
    def optimizer_copies(self) -> int:
        return 1 if self.optimizer == "sgd" else 2

    def _phase(self, part: Part, epochs: int, *, lasting: bool = True) -> Phase:
        default_decay = 0.01 if self.optimizer == "adamw" else 0.0
        return Phase(
            part,
            epochs,
            self.optimizer,
            self.learning_rate,
            momentum=self.momentum,
            lasting=lasting,
            proximal=self.proximal,
            weight_decay=default_decay if self.weight_decay is None else self.weight_decay,
            clip=self.clip,
            steps=self.steps,
            schedule=self.schedule,
        )


class JointOptions(OptimizerOptions):
    """For a protocol that trains the whole model at once, with `node.train(options.training)`."""

    epochs: Epochs = Field(2, description="Epochs on the whole model, each round.")
    keep_momentum: bool | None = Field(
        None, description="Keep the optimiser's state from round to round; by default, except on a star."
    )

    @model_validator(mode="after")
    def _stars_start_afresh(self) -> Self:
        if self.keep_momentum is None:
            vars(self)["keep_momentum"] = not TOPOLOGIES[self.topology].has_server
        return self

    @property
    def optimizer_copies(self) -> int:
        return super().optimizer_copies if self.keep_momentum else 0

    @cached_property
    def training(self) -> Training:
        return Training((self._phase("whole", self.epochs, lasting=bool(self.keep_momentum)),))


class TwoPhaseOptions(OptimizerOptions):
    """For a protocol that trains the head and then the extractor. `epochs` sets both counts."""

    optimizer: Optimizer = "adam"
    head_epochs: HeadEpochs = 2
    extractor_epochs: Epochs = Field(2, description="Epochs on the extractor. `epochs` sets both counts.")

    @property
    def uses_head(self) -> bool:
        return True

    @model_validator(mode="before")
    @classmethod
    def _spread_epochs(cls, entry: Any) -> Any:
        if not isinstance(entry, dict) or "epochs" not in entry:
            return entry
        if "head_epochs" in entry and "extractor_epochs" in entry:
            raise ValueError("`epochs` does nothing beside both `head_epochs` and `extractor_epochs`")
        rest = {key: value for key, value in entry.items() if key != "epochs"}
        return {"head_epochs": entry["epochs"], "extractor_epochs": entry["epochs"], **rest}

    @cached_property
    def training(self) -> Training:
        return Training(
            (self._phase("head", self.head_epochs), self._phase("extractor", self.extractor_epochs))
        )
