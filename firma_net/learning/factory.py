"""Builds a torch module. The user's code runs with seeded generators, and a failure shows its traceback."""

import inspect
import math
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakTensorKeyDictionary

from firma_net.errors import InputError, RunError
from firma_net.learning.builtin import layers
from firma_net.learning.settings import Factory, ModelSettings, name_of
from firma_net.streams import seeded_globals
from firma_net.user_code import load_function

_GLOBAL_GENERATORS = threading.RLock()
_USED_PARAMETERS = WeakTensorKeyDictionary()
_LIBRARY_FOLDERS = tuple(f"{Path(file).parent}/" for file in (__file__, torch.__file__))
# The values that a factory can be given, each with the argument names that ask for it.
_ARGUMENTS = {
    "features": ("features", "in_features", "num_features", "input_dim", "input_size"),
    "shape": ("input_shape", "shape", "sample_shape"),
    "channels": ("in_channels", "input_channels"),
    "classes": ("classes", "num_classes", "n_classes", "out_features", "output_dim"),
}


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators that a model may draw from, and put the host's back afterwards."""
    with _GLOBAL_GENERATORS, seeded_globals(seed):
        if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            torch.cuda.manual_seed_all(seed)
        yield


@contextmanager
def users_code(failure: type[Exception], what: str) -> Iterator[None]:
    """Turn an error into a `failure` whose text holds the user's part of the traceback."""
    try:
        yield
    except (InputError, RunError):
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not frame.filename.startswith((*_LIBRARY_FOLDERS, "<frozen"))]
        lines = [*traceback.format_list(own), *traceback.format_exception_only(error)]
        raise failure(f"{what}:\n{''.join(lines).rstrip()}") from error


def make_module(model: ModelSettings, sample_shape: tuple[int, ...], classes: int) -> nn.Module:
    if model.factory is None:
        stack = layers(model, sample_shape, classes)
        return nn.Sequential(*(getattr(nn, layer.name)(*layer.arguments) for layer in stack))
    name = name_of(model.factory)
    with users_code(InputError, f"model.factory {name} failed"):
        module = _call(function_of(model.factory), sample_shape, classes)
    if not isinstance(module, nn.Module):
        raise InputError(f"model.factory {name} returned {type(module).__name__}, not a torch.nn.Module")
    return module.float()


def takes_classes(model: ModelSettings) -> bool:
    """Whether the model is told how many classes the data have."""
    return model.factory is None or "classes" in _meanings(function_of(model.factory)).values()


def check_not_reused(parameters: Sequence[Tensor]) -> None:
    """Refuses parameters that an earlier model has used, so that no run starts from another's weights."""
    if any(parameter in _USED_PARAMETERS for parameter in parameters):
        raise InputError("model.factory returned the same layers twice; it must make new ones each time")
    _USED_PARAMETERS.update(dict.fromkeys(parameters))


def function_of(factory: Factory) -> Callable[..., Any]:
    return load_function(factory) if isinstance(factory, str) else factory


def _call(factory: Callable[..., Any], sample_shape: tuple[int, ...], classes: int) -> object:
    values = {
        "shape": sample_shape,
        "channels": sample_shape[0] if len(sample_shape) > 2 else 1,
        "features": math.prod(sample_shape),
        "classes": classes,
    }
    call = inspect.signature(factory).bind_partial()
    call.arguments.update({name: values[meaning] for name, meaning in _meanings(factory).items()})
    return factory(*call.args, **call.kwargs)


def _meanings(factory: Callable[..., Any]) -> dict[str, str]:
    """Maps the factory's arguments to keys of `_ARGUMENTS`.

    Arguments are recognised by name.
    Required ones with other names get the feature count, and then the class count.
    """
    signature = inspect.signature(factory)
    meanings = {
        name: meaning
        for name in signature.parameters
        for meaning, spellings in _ARGUMENTS.items()
        if name in spellings
    }
    known = set(meanings.values())
    spare = []
    if known <= {"classes"}:  # no argument describes the input
        spare.append("features")
    if "classes" not in known:
        spare.append("classes")
    required = [
        name
        for name, parameter in signature.parameters.items()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        and name not in meanings
    ]
    # They must match the missing values one to one: the lone argument of make(width) is neither of them.
    if required and len(required) != len(spare):
        raise InputError(
            f"model.factory takes '{required[-1]}', which firma-net cannot supply; give it a default, "
            "or name it features, input_shape, in_channels or classes"
        )
    meanings |= zip(required, spare, strict=False)
    return meanings
