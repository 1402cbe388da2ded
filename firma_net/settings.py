"""What every section of a scenario is made of.

Validators read two things from pydantic's context: `folder`, from which paths count, and `nodes`, the names
that a node may have. Without a context, paths count from the working directory and any name passes.
"""

import builtins
import difflib
import importlib
import importlib.util
import re
import sys
import threading
import types
from collections.abc import Callable, Collection, Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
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
from pydantic_core import InitErrorDetails, PydanticCustomError

from firma_net.errors import InputError, users_traceback
from firma_net.streams import derive_seed

SERVER = "server"


class Settings(BaseModel):
    """A frozen section that refuses unknown keys. A field's description is its line in the reference."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    unsupported_keys: ClassVar[Mapping[str, str]] = {}  # those that users expect, each with why it is absent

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


class _UserPackage:
    """A folder of users' code, imported under a name of its own, so that two may each have a helper.py."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.name = folder, f"firma_net_user_{derive_seed(0, str(folder)):x}"
        self.builtins = vars(builtins) | {"__import__": self._import}  # so imports in functions are seen too
        self.sources: dict[Path, bytes] = {}  # of the modules that have been imported
        self.version = 0
        spec = ModuleSpec(self.name, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        self._spec = spec
        sys.modules[self.name] = importlib.util.module_from_spec(spec)

    def refresh(self) -> None:
        """Forget all modules if one was edited, since the others may hold parts of it."""
        if any(not file.is_file() or file.read_bytes() != old for file, old in list(self.sources.items())):
            _forget_modules(self.name)
            sys.modules[self.name] = importlib.util.module_from_spec(self._spec)
            self.sources.clear()
            self.version += 1

    def holds(self, name: str) -> bool:
        """As for a script, a neighbour hides an installed package, but a folder of data does not."""
        if name in sys.stdlib_module_names or name in ("firma_net", "__main__"):
            return False
        spec = PathFinder.find_spec(name, [str(self.folder)])
        if spec is None or spec.origin:
            return spec is not None
        elsewhere = PathFinder.find_spec(name)
        return not (elsewhere and elsewhere.origin) and any((self.folder / name).rglob("*.py"))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> types.ModuleType:
        top = name.partition(".")[0]
        # C code, such as pickle, passes an empty list, and then looks for the plain name in sys.modules.
        if level or fromlist == [] or not self.holds(top):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.name}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[f"{self.name}.{top}"]


class _UserLoader(SourceFileLoader):
    """Runs a module from its source: cached bytecode would miss an edit made within the same second."""

    def exec_module(self, module: types.ModuleType) -> None:
        package, file = _packages[self.name.partition(".")[0]], Path(self.path)
        source = package.sources[file] = file.read_bytes()
        vars(module)["__builtins__"] = package.builtins
        exec(compile(source, self.path, "exec"), vars(module))


class _UserFinder:
    """Gives the modules of users' packages their loader."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.partition(".")[0] in _packages else None
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _UserLoader(name, spec.origin)
        return spec


class _AliasFinder:
    """pickle and importlib ask by plain name, and get the module of the folder that was loaded last."""

    package: _UserPackage

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if path is None and self.package.holds(name) else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """The default module will do, since it is replaced."""

    def exec_module(self, module: types.ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(f"{self.package.name}.{module.__name__}")
        _aliases.add(module.__name__)


_packages: dict[str, _UserPackage] = {}
_aliases: set[str] = set()
_alias_finder = _AliasFinder()
_loading = threading.RLock()


def _forget_modules(package: str) -> None:
    for name in list(sys.modules):
        if name.partition(".")[0] == package:
            del sys.modules[name]


def _package_of(file: Path) -> _UserPackage:
    with _loading:
        package = next((each for each in _packages.values() if each.folder == file.parent), None)
        package = package or _UserPackage(file.parent)
        _packages[package.name] = package
        package.refresh()
        return package


def code_version(reference: str) -> tuple[bytes, int]:
    """Changes when the file of a resolved `file.py:function` is edited, or a neighbour that was imported."""
    file = Path(reference.rpartition(":")[0])
    return file.read_bytes(), _package_of(file).version


def load_function(reference: str) -> Callable[..., Any]:
    """Run the file of a resolved `file.py:function`, and return the function."""
    file, _, function = reference.rpartition(":")
    with _loading:
        package = _alias_finder.package = _package_of(Path(file))
        while _aliases:
            _forget_modules(_aliases.pop())
        if _alias_finder not in sys.meta_path:
            sys.meta_path.insert(0, _UserFinder)
            sys.meta_path.append(_alias_finder)
        importlib.invalidate_caches()  # a neighbour may be new
    # Not imported, since the file runs anew each time.
    module = types.ModuleType(f"firma_net_user_{derive_seed(0, file):x}")
    module.__file__, sys.modules[module.__name__] = file, module
    defined = vars(module)
    defined["__builtins__"] = package.builtins
    try:
        exec(compile(Path(file).read_bytes(), file, "exec"), defined)
    except Exception as error:
        raise InputError(f"{file} failed as it was run:\n{users_traceback(error)}") from error
    if not callable(defined.get(function)):
        names = [name for name, value in defined.items() if callable(value)]
        raise InputError(f"{file} defines no function '{function}'; {nearest(function, names)}")
    found: Callable[..., Any] = defined[function]
    return found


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
        return None if _lower(value) == word or (value is False and word == "off") else value

    def write(value: object, write_value: SerializerFunctionWrapHandler) -> Any:
        return word if value is None else write_value(value)

    return BeforeValidator(read, json_schema_input_type=str | float | bool | None), WrapSerializer(write)


Caseless = BeforeValidator(_lower)
Count = Annotated[int, BeforeValidator(_no_truth_value)]
Number = Annotated[float, BeforeValidator(_no_truth_value)]
Text = Annotated[str, BeforeValidator(_text, json_schema_input_type=str | float)]
UserPath = Annotated[Path, AfterValidator(resolve_path)]
UserFile = Annotated[UserPath, AfterValidator(_existing_file)]
NodeName = Annotated[
    str, BeforeValidator(_node_name, json_schema_input_type=str | int), PlainSerializer(_write_node_name)
]
