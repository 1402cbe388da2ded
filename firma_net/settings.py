"""The base class, field types and error wording that all sections of a scenario share.

Validators read two things from pydantic's context: `folder`, the base of relative paths, and `nodes`, the
valid node names. Without a context, paths are relative to the working directory and any name is valid.
"""

import difflib
import re
import reprlib
from collections.abc import Collection, Mapping
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ModelWrapValidatorHandler,
    PlainSerializer,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidationInfo,
    WrapSerializer,
    model_validator,
)
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from firma_net.errors import KeyPath, Mistake

SERVER = "server"

# These replace pydantic's messages, by the error's type.
_PLAIN_MESSAGES = {
    "missing": "is missing",
    "tuple_type": "expected a list, with `- ` before each entry",
    "dict_type": "expected a mapping",
    "int_parsing": "expected a whole number",
    "int_parsing_size": "that number is too large",
    "int_from_float": "expected a whole number",
    "int_type": "expected a whole number",
    "float_parsing": "expected a number, with a point before any decimals",
}
_SHORT = reprlib.Repr()
_SHORT.maxlevel, _SHORT.maxstring = 2, 60


class Settings(BaseModel):
    """A frozen section that refuses unknown keys. A field's description is its line in the reference."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    unsupported_keys: ClassVar[Mapping[str, str]] = {}  # keys that users may try, each with the reason

    @model_validator(mode="wrap")
    @classmethod
    def _suggest_keys(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return validate(given)
        except ValidationError as error:
            problems = []
            for problem in error.errors():
                text, kind = problem["msg"], problem["type"]
                if kind in ("extra_forbidden", "invalid_key") and len(problem["loc"]) == 1:
                    key = str(problem["loc"][0])
                    text = f"unknown key; {nearest(key, cls.model_fields)}"
                    if key in cls.unsupported_keys:
                        text, kind = cls.unsupported_keys[key], "value_error"
                elif kind == "model_type" and not problem["loc"]:
                    text = f"expected a mapping with some of the keys {', '.join(cls.model_fields)}"
                reworded = PydanticCustomError(kind, "{text}", {"text": text})
                problems.append(InitErrorDetails(type=reworded, loc=problem["loc"], input=problem["input"]))
            raise ValidationError.from_exception_data(cls.__name__, problems) from None


def key_path(error: ErrorDetails) -> KeyPath:
    """The keys that lead to an error, without the union branches that pydantic adds in brackets."""
    return tuple(str(part) for part in error["loc"] if "[" not in str(part))


def mistake_from(error: ErrorDetails, *, section: KeyPath = (), show_value: bool = False) -> Mistake:
    """Words one of pydantic's errors for the user. `section` is the path of what was validated."""
    path, kind, value = (*section, *key_path(error)), error["type"], error["input"]
    message = _PLAIN_MESSAGES.get(kind) or error["msg"].removeprefix("Value error, ")
    message = message.replace("Input should be", "must be", 1)
    subject = ".".join(path)
    if show_value and value is not None and kind != "missing" and "[key]" not in error["loc"]:
        shown = _SHORT.repr(value).strip("'") if isinstance(value, str) else _SHORT.repr(value)
        subject = f"{subject} = {shown}"
    return Mistake(path=path, kind=kind, text=f"{subject}: {message}" if subject else message)


def nearest(word: str, valid: Collection[str], most: int = 16) -> str:
    """The hint for a wrong `word`: the closest valid word, or else the valid ones, cut past `most`."""
    if close := difflib.get_close_matches(word.lower(), valid, n=1):
        return f"did you mean '{close[0]}'?"
    names = list(valid)
    return "valid: " + ", ".join(names if len(names) <= most else [*names[:3], "…", *names[-2:]])


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def resolve_path(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return (folder / path.expanduser()).resolve()


def _existing_file(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    return path


def _node_name(value: object, info: ValidationInfo) -> str:
    name = str(value).strip()
    valid: Collection[str] | None = (info.context or {}).get("nodes")
    if valid is None:
        return SERVER if name.lower() == SERVER else name
    if name in valid:
        return name
    if len(matches := [node for node in valid if node.lower() == name.lower()]) == 1:
        return matches[0]
    raise ValueError(f"there is no node '{name}'; {nearest('' if name.isdigit() else name, valid)}")


def _write_node_name(name: str) -> str | int:
    return int(name) if name.isdecimal() and str(int(name)) == name else name


def resolve_function(value: str, info: ValidationInfo) -> str:
    """`file.py:function` with the file's path made absolute."""
    file, _, function = value.rpartition(":")
    if not file.endswith(".py") or not function.isidentifier():
        raise ValueError("expected file.py:function")
    return f"{_existing_file(resolve_path(Path(file), info))}:{function}"


def _no_truth_value(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _text(value: object) -> object:
    text = str(value) if type(value) in (int, float) else value
    if isinstance(text, str) and (len(text) > 200 or re.search(r"[\x00-\x1f\x7f-\x9f]", text)):
        raise ValueError("expected one line of at most 200 characters")
    return text


def word_for_none(word: str) -> tuple[object, ...]:
    """Annotations by which an optional field is read and written as `word`, such as off, when it is None."""

    def read(value: object) -> object:
        if _lower(value) == word or (value is False and word == "off"):
            return None
        if isinstance(value, str) and not re.search(r"\d", value):
            raise ValueError(f"expected a number, or {word}")
        return value

    def write(value: object, write_value: SerializerFunctionWrapHandler) -> Any:
        return word if value is None else write_value(value)

    return BeforeValidator(read, json_schema_input_type=str | float | bool | None), WrapSerializer(write)


def one_or_many(single: UnionType, typed_as: Any) -> BeforeValidator:
    """Lets a value of type `single` stand for a list of one. `typed_as` is the type in the JSON Schema."""
    return BeforeValidator(
        lambda value: [value] if isinstance(value, single) else value, json_schema_input_type=typed_as
    )


Caseless = BeforeValidator(_lower)
Count = Annotated[int, BeforeValidator(_no_truth_value)]
Number = Annotated[float, BeforeValidator(_no_truth_value)]
Text = Annotated[str, BeforeValidator(_text, json_schema_input_type=str | float)]
UserPath = Annotated[Path, AfterValidator(resolve_path)]
UserFile = Annotated[UserPath, AfterValidator(_existing_file)]
NodeName = Annotated[
    str, BeforeValidator(_node_name, json_schema_input_type=str | int), PlainSerializer(_write_node_name)
]
