import pytest
import torch
from torch.nn import functional

from rankbench.inference.linear import FrozenLinear


@pytest.mark.parametrize("width", [32, 128])  # below and above the minimum size for oneDNN
@pytest.mark.parametrize("gelu", [None, "none", "tanh"])
@pytest.mark.parametrize("has_bias", [False, True])
def test_frozen_linear_matches_torch_linear(width, gelu, has_bias):
    torch.manual_seed(0)
    inputs, weight = torch.randn(7, width), torch.randn(2 * width, width) / width**0.5
    bias = torch.randn(2 * width) if has_bias else None
    expected = functional.linear(inputs, weight, bias)
    expected = functional.gelu(expected, approximate=gelu) if gelu else expected
    assert torch.allclose(FrozenLinear(weight, bias, gelu=gelu).forward(inputs), expected, rtol=0, atol=1e-5)
