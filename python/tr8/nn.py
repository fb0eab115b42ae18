"""Quantized layers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tr8._functional import linear, quantize


class Linear(torch.nn.Module):
    """A linear layer with an 8-bit weight `[N, K]`. It quantizes each row of its input as it runs."""

    weight: Tensor
    weight_scale: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, weight_scale: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        self.register_buffer("weight", weight)
        self.register_buffer("weight_scale", weight_scale)
        self.register_buffer("bias", bias)

    @classmethod
    def from_float(cls, layer: torch.nn.Linear, dtype: torch.dtype) -> "Linear":
        """Quantizes `layer`'s weight to `dtype`, with a scale for each output channel."""
        weight, weight_scale = quantize(layer.weight.detach(), dtype)
        return cls(weight, weight_scale, None if layer.bias is None else layer.bias.detach()).train(layer.training)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.weight_scale, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, dtype={self.weight.dtype}, bias={self.bias is not None}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Linear":
        """`.half()` and `.to(dtype)` would cast an fp8 weight and round its scale. Those two only move."""

        def keep_type(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            return result if tensor is self.bias or result.dtype == tensor.dtype else tensor.to(result.device)

        super()._apply(keep_type, recurse)
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *rest: Any, **options: Any) -> None:
        """Loading would cast a weight of another type, and its codes would no longer match their scale."""
        found = state_dict.get(prefix + "weight", self.weight).dtype
        if found != self.weight.dtype:
            raise RuntimeError(f"tr8: {prefix}weight is {found}, but the layer holds {self.weight.dtype}")
        super()._load_from_state_dict(state_dict, prefix, *rest, **options)
