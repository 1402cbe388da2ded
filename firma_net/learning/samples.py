"""Rows of a data set, as the tensors that a model sees."""

import numpy as np
import torch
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
    ) -> None:
        assert split.x is not None
        self.rows = split.rows
        self.labels, self._x = split.y, split.x.reshape(-1, *shape)
        self._device, self._on_gpu, self._dtype = device, device.type != "cpu", dtype
        self._scaling = []
        if shards.scale is not None and dtype.is_floating_point:
            for factor in (shards.scale, 0 if shards.shift is None else shards.shift):
                spread = np.broadcast_to(factor, shards.sample_shape).reshape(shape)
                self._scaling.append(torch.tensor(spread, dtype=torch.float32, device=device))

    def __len__(self) -> int:
        return len(self.labels)

    def x(self, rows: Rows) -> Tensor:
        x = torch.from_numpy(self._x.take(rows, axis=0))
        if self._on_gpu:
            x = x.to(self._device)
        if not self._scaling:
            return x if x.dtype is self._dtype else x.to(self._dtype)
        scale, shift = self._scaling
        x = x.float()
        return torch.addcmul(shift, x, scale, out=x)

    def y(self, rows: Rows) -> Tensor:
        return torch.from_numpy(self.labels[rows]).to(self._device)
