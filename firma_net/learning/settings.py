"""The `model` and `training` sections of a scenario."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    model_serializer,
    model_validator,
)

from firma_net.learning.trainer import OptimizerName, Schedule
from firma_net.settings import Caseless, Count, Number, Settings, one_or_many, resolve_function

Factory = str | Callable[..., Any]

_HIDDEN = {"mlp": (256, 256, 128), "cnn": (128,)}
# The three ways to give a model, each with the keys that go with it.
_KEYS = {"kind": ("hidden", "layer_norm"), "factory": ("private",), "parameters": ("operations_per_sample",)}


def _factory(value: object, info: ValidationInfo) -> Factory:
    is_module = hasattr(value, "state_dict") and not isinstance(value, type)
    if callable(value) and not is_module:
        return value
    if not isinstance(value, str):
        raise ValueError("expected file.py:function, or a function that returns a new model")
    return resolve_function(value, info)


def _loss(value: object, info: ValidationInfo) -> Factory:
    if not callable(value) and not isinstance(value, str):
        raise ValueError("expected file.py:function, or from Python a function")
    return value if callable(value) else resolve_function(value, info)


def name_of(factory: Factory) -> str:
    """The factory as `file.py:function`, or its repr if it is not a plain function."""
    if isinstance(factory, str):
        return factory
    if inspect.isfunction(factory):
        return f"{factory.__code__.co_filename}:{factory.__name__}"
    return repr(factory)


def _number(value: object) -> object:
    """Converts text such as `7e9`, which YAML does not read as a number."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError("expected a number, such as 25000000 or 7e9") from None


Widths = Annotated[tuple[Annotated[Count, Field(ge=1, le=65_536)], ...], Field(max_length=64)]
# The layers of an nn.Sequential are named by numbers.
LayerName = Annotated[str, BeforeValidator(str, json_schema_input_type=str | int)]
LayerNames = Annotated[tuple[LayerName, ...], one_or_many(str | int, list[str | int] | str | int)]
FactoryField = Annotated[
    Factory, PlainValidator(_factory, json_schema_input_type=str), PlainSerializer(name_of, when_used="json")
]
LossField = Annotated[
    Factory, PlainValidator(_loss, json_schema_input_type=str), PlainSerializer(name_of, when_used="json")
]
_SCIENTIFIC = BeforeValidator(_number, json_schema_input_type=float | str)


class ModelSettings(Settings):
    """A built-in model, the user's own, or only a size. The keys of the other two forms are None."""

    kind: Annotated[Literal["mlp", "cnn"], Caseless] | None = Field(
        None, description="A built-in model: mlp (the default) or cnn."
    )
    hidden: Annotated[Widths, one_or_many(str | int, Widths | int)] | None = Field(
        None,
        description="Widths of the dense layers before the head: [256, 256, 128], [128] in the cnn, or [].",
    )
    layer_norm: bool | None = Field(
        None, description="LayerNorm after each hidden layer, except the last of several; true by default."
    )
    factory: FactoryField | None = Field(
        None, description="file.py:function that returns your own torch model. The file is run."
    )
    private: LayerNames | None = Field(
        None, description="The layers of a factory's model that form the head; the one that gives the scores."
    )
    parameters: Annotated[Count, Field(ge=1, le=10**13), _SCIENTIFIC] | None = Field(
        None, description="For estimate: the number of parameters of a model that is not at hand."
    )
    operations_per_sample: Annotated[float, Field(gt=0, le=1e21), _SCIENTIFIC] | None = Field(
        None, description="With parameters: operations of one forward pass; 2 a parameter by default."
    )

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        ways = [way for way in _KEYS if getattr(self, way) is not None] or ["kind"]
        if len(ways) > 1:
            raise ValueError(f"{' and '.join(ways)} each give a model; keep one of them")
        for way, keys in _KEYS.items():
            for key in keys:
                if way not in ways and getattr(self, key) is not None:
                    raise ValueError(f"'{key}' would do nothing here; it goes with '{way}'")
        if self.private == ():
            raise ValueError("'private' needs at least one layer")
        defaults: dict[str, object] = {}
        if ways == ["kind"]:
            defaults = {"kind": "mlp", "hidden": _HIDDEN[self.kind or "mlp"], "layer_norm": True}
        elif self.parameters:
            defaults = {"operations_per_sample": 2.0 * self.parameters}
        vars(self).update({key: value for key, value in defaults.items() if getattr(self, key) is None})
        return self

    @model_serializer(mode="wrap")
    def _only_keys_in_use(self, write: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in write(self).items() if value is not None}


Optimizer = Annotated[OptimizerName, Caseless]
LearningRate = Annotated[Number, Field(gt=0)]
WeightDecay = Annotated[Number, Field(ge=0)]
RateSchedule = Annotated[Schedule, Caseless]
Clip = Annotated[Number, Field(gt=0)]
Steps = Annotated[Count, Field(ge=1, le=10**7)]
ClassName = Annotated[str, BeforeValidator(str, json_schema_input_type=str | float | bool)]


def _for_all(what: str) -> Any:
    """Such a key is copied into each protocol's entry, so a dumped scenario has it there instead."""
    return Field(None, exclude=True, description=f"The {what} of every protocol whose entry gives none.")


class TrainingSettings(Settings):
    batch_size: Count = Field(
        64, ge=1, le=10**7, description="Samples a step. An epoch's short last batch is kept."
    )
    loss: LossField | None = Field(
        None, description="file.py:function, from a batch's outputs and targets to its mean loss."
    )
    class_weights: Literal["balanced"] | dict[ClassName, Annotated[Number, Field(gt=0)]] | None = Field(
        None, description="Each class's weight in the loss: balanced, or by name, with 1 for the others."
    )
    optimizer: Optimizer | None = _for_all("optimiser")
    learning_rate: LearningRate | None = _for_all("learning rate")
    weight_decay: WeightDecay | None = _for_all("weight decay")
    schedule: RateSchedule | None = _for_all("rate's schedule")
    clip: Clip | None = _for_all("gradient clipping")
    steps: Steps | None = _for_all("local steps")

    @model_validator(mode="after")
    def _one_loss(self) -> Self:
        if self.loss and self.class_weights:
            raise ValueError(
                "`class_weights` would do nothing beside your own `loss`; weigh the classes in that"
            )
        return self

    @property
    def for_protocols(self) -> dict[str, Any]:
        """The keys that were given for every protocol."""
        common = (key for key, field in type(self).model_fields.items() if field.exclude)
        return {key: value for key in common if (value := getattr(self, key)) is not None}
