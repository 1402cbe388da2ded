"""An array's shape without its values, so that `estimate` can run a protocol's own arithmetic for free."""

import functools
import math
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from firma_net.errors import RunError

_FLOAT32 = np.dtype(np.float32)
_LIKE = {np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.copy, np.clip, np.nan_to_num}
_REDUCTIONS = {np.sum, np.mean, np.average, np.median, np.min, np.max, np.std, np.var, np.linalg.norm}


class ShapeOnlyArray(np.lib.mixins.NDArrayOperatorsMixin):
    """Takes elementwise arithmetic, slices, stacking and reductions. Asking for a value is an error."""

    __slots__ = ("dtype", "shape", "size")

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype[Any] = _FLOAT32) -> None:
        self.shape, self.dtype, self.size = shape, dtype, math.prod(shape)

    def __repr__(self) -> str:
        return f"ShapeOnlyArray({self.shape}, {self.dtype})"

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> "ShapeOnlyArray":
        if type(index) is slice:
            return ShapeOnlyArray((len(range(self.shape[0])[index]), *self.shape[1:]), self.dtype)
        return ShapeOnlyArray(self._phantom()[index].shape, self.dtype)

    def __setitem__(self, index: Any, value: Any) -> None: ...

    def _phantom(self) -> np.ndarray[Any, Any]:
        """A real array of this shape that takes no memory, for numpy to work out shapes on."""
        return np.broadcast_to(np.zeros((), self.dtype), self.shape)

    def _arithmetic(self, other: Any) -> "ShapeOnlyArray":
        """The common cases, without the cost of numpy's dispatch."""
        if self.dtype is _FLOAT32 and (
            other is self
            or type(other) is float
            or (type(other) is ShapeOnlyArray and other.shape == self.shape and other.dtype is _FLOAT32)
        ):
            return self
        return self.__array_ufunc__(np.add, "__call__", self, other)  # type: ignore[no-any-return]

    __add__ = __radd__ = __iadd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _arithmetic

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or ufunc.signature:
            _refuse(f"numpy.{ufunc.__name__}")
        shape = np.broadcast_shapes(*(getattr(value, "shape", ()) for value in inputs))
        samples = [np.ones((), value.dtype) if hasattr(value, "dtype") else value for value in inputs]
        with np.errstate(all="ignore"):
            return ShapeOnlyArray(shape, ufunc(*samples).dtype)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, options: Any) -> Any:
        first = args[0]
        if function in _LIKE:
            return first.astype(options.get("dtype") or first.dtype)
        if function in _REDUCTIONS:
            return first._reduce(*args[1:2] or [options.get("axis")])
        if function is np.where and len(args) == 3:
            shape = np.broadcast_shapes(*(getattr(value, "shape", ()) for value in args))
            return ShapeOnlyArray(
                shape, np.result_type(*(getattr(value, "dtype", value) for value in args[1:]))
            )
        if function is np.stack and len(args) == 1 and not options.get("axis"):
            return ShapeOnlyArray((len(first), *self.shape), self.dtype)
        if function is np.concatenate and len(self.shape) == 1:
            return ShapeOnlyArray((sum(map(len, first)),), self.dtype)
        return _refuse(f"numpy.{function.__name__}")

    def _reduce(self, axis: int | None = None) -> "ShapeOnlyArray":
        return ShapeOnlyArray(() if axis is None else tuple(np.delete(self.shape, axis).tolist()), self.dtype)

    sum = mean = min = max = std = _reduce

    def copy(self) -> "ShapeOnlyArray":
        return self

    def astype(self, dtype: DTypeLike, copy: bool = True) -> "ShapeOnlyArray":
        return self if dtype == self.dtype else ShapeOnlyArray(self.shape, np.dtype(dtype))

    def reshape(self, *shape: Any) -> "ShapeOnlyArray":
        return ShapeOnlyArray(self._phantom().reshape(*shape).shape, self.dtype)


def _refuse(what: str, *_: Any, **__: Any) -> NoReturn:
    raise RunError(
        f"{what} needs the values of weights, and `estimate` has only their shapes; use `simulate`"
    )


for _name in ("__bool__", "__float__", "__int__", "__array__", "__iter__"):
    setattr(ShapeOnlyArray, _name, functools.partial(_refuse, "this step"))


ARRAYS = (np.ndarray, ShapeOnlyArray)  # for `isinstance`, which would build a union anew at every call
