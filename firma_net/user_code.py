"""Runs the Python files that a scenario names. Each folder has its own namespace of modules."""

import builtins
import importlib
import importlib.util
import sys
import threading
import types
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from typing import Any

from firma_net.errors import InputError, users_traceback
from firma_net.settings import nearest
from firma_net.streams import derive_seed


class _UserPackage:
    """A folder of user code, imported under a unique name, so that two folders may each have a helper.py."""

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
        """Unloads all the modules if one was edited, since the others may have imported names from it."""
        if any(not file.is_file() or file.read_bytes() != old for file, old in list(self.sources.items())):
            _forget_modules(self.name)
            sys.modules[self.name] = importlib.util.module_from_spec(self._spec)
            self.sources.clear()
            self.version += 1

    def holds(self, name: str) -> bool:
        """Whether `name` is imported from this folder.

        As for a script, a local module shadows an installed package, but a folder of data does not.
        """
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
    """Resolves the plain module names that pickle and importlib use, in the folder that was loaded last."""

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
    """A value that changes when the file of `file.py:function`, or a module imported beside it, is edited."""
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
        importlib.invalidate_caches()  # the folder may have gained a module
    # The file is executed, not imported, since it must run again on every call.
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
