"""Rows of a data set, as the tensors that a model sees."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from firma_net.data.shards import Rows, Shards, Split


class SampleTensors:
    def __init__(
        self,
        shards: Shards,
        split: Split,
        shape: tuple[int, ...],
        dtype: torch.dtype,
        device: torch.device,
        targets: NDArray[Any] | None = None,
    ) -> None:
        assert split.x is not None
        self.split, self.rows = split, split.rows
        self._targets, self._x = split.y if targets is None else targets, split.x.reshape(-1, *shape)
        self._device, self._on_gpu, self._dtype = device, device.type != "cpu", dtype
        self._scaling = []
        if shards.scale is not None and dtype.is_floating_point:
            for factor in (shards.scale, 0 if shards.shift is None else shards.shift):
                spread = np.broadcast_to(factor, shards.sample_shape).reshape(shape)
                self._scaling.append(torch.tensor(spread, dtype=torch.float32, device=device))

    def __len__(self) -> int:
        return len(self._targets)

    def x(self, rows: Rows) -> Tensor:
        return self._tensor(self._x.take(rows, axis=0))

    def x_anew(self, rows: Rows) -> Tensor:
        """Read from their Dataset again, through its random transforms."""
        assert self.split.redraw
        return self._tensor(self.split.redraw(rows).astype(self._x.dtype).reshape(-1, *self._x.shape[1:]))

    def _tensor(self, samples: NDArray[Any]) -> Tensor:
        x = torch.from_numpy(samples)
        if self._on_gpu:
            x = x.to(self._device)
        if not self._scaling:
            return x if x.dtype is self._dtype else x.to(self._dtype)
        scale, shift = self._scaling
        x = x.float()
        return torch.addcmul(shift, x, scale, out=x)

    def y(self, rows: Rows) -> Tensor:
        return torch.from_numpy(self._targets[rows]).to(self._device)
