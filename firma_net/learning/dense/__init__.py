"""The dense fast path: backpropagation through Linear, LayerNorm and ReLU layers, without autograd.

`dense_gradients` is the whole interface. What it returns implements `gradients.Gradients`.
"""

from firma_net.learning.dense.stack import dense_gradients

__all__ = ["dense_gradients"]
