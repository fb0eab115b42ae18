"""Quantized layers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tr8._functional import dequantize, linear, quantize
from tr8._runtime import autocast_dtype


class Linear(torch.nn.Module):
    """A linear layer with 8-bit weights `qweight`, `[N, K]`. It quantizes each row of its input as it runs."""

    qweight: Tensor
    weight_scale: Tensor
    bias: Tensor | None

    def __init__(
        self, qweight: Tensor, weight_scale: Tensor, bias: Tensor | None = None, dtype: torch.dtype = torch.bfloat16
    ) -> None:
        super().__init__()
        self.out_features, self.in_features = qweight.shape
        self.dtype = dtype
        self.register_buffer("qweight", qweight)
        self.register_buffer("weight_scale", weight_scale)
        self.register_buffer("bias", bias)

    @classmethod
    def from_float(cls, layer: torch.nn.Linear, dtype: torch.dtype) -> "Linear":
        """Quantizes `layer`'s weight to `dtype`, with a scale for each output channel."""
        bias = None if layer.bias is None else layer.bias.detach()
        return cls(*quantize(layer.weight.detach(), dtype), bias, layer.weight.dtype).train(layer.training)

    @property
    def weight(self) -> Tensor:
        """A dequantized copy. Some models read a layer's weight, or its type, and would take the codes for values."""
        scale = self.weight_scale[:, None] if self.weight_scale.dim() == 1 else self.weight_scale
        return dequantize(self.qweight, scale, self.dtype)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.qweight, self.weight_scale, self.bias, out_dtype=autocast_dtype(x))

    def extra_repr(self) -> str:
        return f"{self.in_features}, {self.out_features}, qweight={self.qweight.dtype}, bias={self.bias is not None}"

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Linear":
        """`.half()` and `.to(dtype)` would cast fp8 codes and round their scale. Those two only move."""

        def keep_type(tensor: Tensor) -> Tensor:
            result = fn(tensor)
            return result if tensor is self.bias or result.dtype == tensor.dtype else tensor.to(result.device)

        self.dtype = fn(self.qweight.new_empty(0, dtype=self.dtype)).dtype
        super()._apply(keep_type, recurse)
        return self

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *rest: Any, **options: Any) -> None:
        """Loading would cast codes of another type, and they would no longer match their scale."""
        found = state_dict.get(prefix + "qweight", self.qweight).dtype
        if found != self.qweight.dtype:
            raise RuntimeError(f"tr8: {prefix}qweight is {found}, but the layer holds {self.qweight.dtype}")
        super()._load_from_state_dict(state_dict, prefix, *rest, **options)
