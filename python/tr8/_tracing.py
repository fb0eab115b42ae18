"""What torch.compile, torch.export and autograd need to know of the ops: the results' shapes, and that there is no
gradient. Checks of the arguments are left to the real call."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.library import register_fake

from tr8 import _C  # noqa: F401  (defines the ops)

# The dispatcher leaves out trailing arguments that have their default values.


@register_fake("tr8::gemm")
def _gemm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor | None = None,
    scale_b: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    *_: Any,
) -> Tensor:
    bare_int8 = a.dtype == torch.int8 and scale_a is None and scale_b is None and bias is None
    n = b.shape[-1:] if b.dim() > 1 else ()
    shape = (*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *n)
    return a.new_empty(shape, dtype=out_dtype or (torch.int32 if bare_int8 else torch.bfloat16))


@register_fake("tr8::linear")
def _linear(
    x: Tensor,
    weight: Tensor,
    weight_scale: Tensor,
    bias: Tensor | None = None,
    input_dtype: torch.dtype | None = None,
    input_scale: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    *_: Any,
) -> Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[0]), dtype=out_dtype)


@register_fake("tr8::quantize")
def _quantize(
    x: Tensor, dtype: torch.dtype, block: Sequence[int] = (1, -1), scale_dtype: torch.dtype | None = None
) -> tuple[Tensor, Tensor]:
    sides = zip(x.shape[-2:], block[-x.dim() :], strict=True)
    blocks = [1 if side == -1 else (size + side - 1) // side for size, side in sides]
    return torch.empty_like(x, dtype=dtype), x.new_empty((*x.shape[:-2], *blocks), dtype=scale_dtype or torch.float32)


@register_fake("tr8::quantize_static")
def _quantize_static(x: Tensor, dtype: torch.dtype, scale: Tensor) -> Tensor:
    return torch.empty_like(x, dtype=dtype)


@register_fake("tr8::dequantize")
def _dequantize(data: Tensor, scale: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return torch.empty_like(data, dtype=dtype or torch.float32)


@register_fake("tr8::attention")
def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_scale: Tensor | None = None,
    k_scale: Tensor | None = None,
    v_scale: Tensor | None = None,
    causal: bool = False,
    softmax_scale: float | None = None,
    out_dtype: torch.dtype | None = None,
    *_: Any,
) -> Tensor:
    return q.new_empty((*q.shape[:-1], v.shape[-1]), dtype=out_dtype or torch.bfloat16)


_NO_GRADIENT = "tr8 is for inference, and its ops have no gradient; detach their inputs or use torch.no_grad()"
_library = torch.library.Library("tr8", "FRAGMENT")


def _write_out(op: Callable[..., None], out: Tensor, *arguments: object) -> None:
    """As for PyTorch's own out= ops, autograd refuses to record the write, and learns that `out` has changed."""
    if torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in (out, *arguments)):
        raise RuntimeError(_NO_GRADIENT)
    with torch._C._AutoDispatchBelowAutograd():
        op(out, *arguments)
    torch.autograd.graph.increment_version(out)


for _name in "gemm_out", "attention_out":
    register_fake(f"tr8::{_name}", lambda *_: None)
    _library.impl(_name, partial(_write_out, getattr(torch.ops.tr8, _name).default), "Autograd")


# An op rather than a plain raise: torch.compile traces the backward formula while it compiles the forward pass.
@torch.library.custom_op("tr8::_no_gradient", mutates_args=())
def _no_gradient(gradient: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    raise RuntimeError(_NO_GRADIENT)


@_no_gradient.register_fake
def _(gradient: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    return gradient.new_empty(shape, dtype=dtype)


def _remember_inputs(ctx: Any, inputs: Sequence[object], output: object) -> None:
    ctx.inputs = [(x.shape, x.dtype) if isinstance(x, Tensor) and x.requires_grad else None for x in inputs]


def _backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
    return tuple(x and _no_gradient(gradients[-1], *x) for x in ctx.inputs)


for _name in "gemm", "linear", "quantize", "quantize_static", "dequantize", "attention":
    torch.library.register_autograd(f"tr8::{_name}", _backward, setup_context=_remember_inputs)
