"""Linear layers on oneDNN.

torch sends float32 products to MKL, which repacks the weights at every call and runs at half speed on AMD cores.
"""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

# These are the operators that torch.compile emits for frozen linear layers.
HAS_ONEDNN = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")

_MIN_PACKED_WEIGHTS = 128 * 128  # for smaller layers, the call overhead of oneDNN exceeds its speedup


class FrozenLinear(nn.Module):
    """An inference-only linear layer, with an optional fused GELU: exact ("none") or approximate ("tanh")."""

    def __init__(self, weight: Tensor, bias: Tensor | None, *, gelu: Literal["none", "tanh"] | None = None) -> None:
        super().__init__()
        weight = weight.detach().contiguous()
        self._is_packed = HAS_ONEDNN and weight.device.type == "cpu" and weight.numel() >= _MIN_PACKED_WEIGHTS
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight, 128) if self._is_packed else weight
        self._bias = None if bias is None else bias.detach()
        self._gelu = gelu

    def forward(self, inputs: Tensor) -> Tensor:
        if self._is_packed:
            activation: tuple[str, list[float], str] = ("gelu" if self._gelu else "none", [], self._gelu or "none")
            outputs: Tensor = torch.ops.mkldnn._linear_pointwise.default(inputs, self._weight, self._bias, *activation)
            return outputs
        outputs = functional.linear(inputs, self._weight, self._bias)
        return functional.gelu(outputs, approximate=self._gelu) if self._gelu else outputs


def freeze_linear_layers(model: nn.Module) -> None:
    """Replace the linear layers of a CPU `model` with `FrozenLinear`, in place. It then has no backward pass."""
    if next(model.parameters()).device.type != "cpu":
        return
    for parent in list(model.modules()):
        for name, layer in list(parent.named_children()):
            if isinstance(layer, nn.Linear):
                setattr(parent, name, FrozenLinear(layer.weight, layer.bias))
