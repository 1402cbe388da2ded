"""What every section of a scenario is made of.

Validators read two things from pydantic's context: `folder`, from which paths count, and `nodes`, the names
that a node may have. Without a context, paths count from the working directory and any name passes.
"""

import difflib
import runpy
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, PlainSerializer, ValidationInfo

from firma_net.errors import InputError

SERVER = "server"


class Settings(BaseModel):
    """A frozen section that refuses unknown keys. A field's description is its line in the reference."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


def nearest(word: str, valid: Collection[str]) -> str:
    """The end of a message about a wrong `word`: the likely one, or else those that are valid."""
    if close := difflib.get_close_matches(word.lower(), valid, n=1):
        return f"did you mean '{close[0]}'?"
    names = list(valid)
    return "valid: " + ", ".join(names if len(names) <= 16 else [*names[:3], "…", *names[-2:]])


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


def load_function(reference: str) -> Callable[..., Any]:
    """Run the file of a resolved `file.py:function`, and return the function."""
    file, _, function = reference.rpartition(":")
    defined = runpy.run_path(file)
    if not callable(defined.get(function)):
        names = [name for name, value in defined.items() if callable(value)]
        raise InputError(f"{file} defines no function '{function}'; {nearest(function, names)}")
    found: Callable[..., Any] = defined[function]
    return found


Caseless = BeforeValidator(_lower)
UserPath = Annotated[Path, AfterValidator(resolve_path)]
UserFile = Annotated[UserPath, AfterValidator(_existing_file)]
NodeName = Annotated[
    str, BeforeValidator(_node_name, json_schema_input_type=str | int), PlainSerializer(_write_node_name)
]
