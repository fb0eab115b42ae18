"""The portable path, on PyTorch's own matmuls: for the CPU, and for GPUs without a pack.

The C++ ops call these after their checks, with tensors of one rank that broadcast as they are. A scale comes with the
base-2 logarithms of its block's sides.
"""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_library = torch.library.Library("tr8", "FRAGMENT")

_LONGEST_INT32_SUM = 2**17 - 1
_SCORES_AT_ONCE = 2**26  # Bounds attention's memory.


@functools.cache
def _warn_once(target: str) -> None:
    warnings.warn(f"tr8 has no kernels for {target} in this build, and takes its slower portable path", stacklevel=1)


def _portable(function: Callable[..., None]) -> Callable[..., None]:
    """Registers `function` as a private op that writes `out`. Its extra first argument names a GPU without a pack."""

    def kernel(missing_pack: str | None, *arguments: Any) -> None:
        if missing_pack is not None:
            _warn_once(missing_pack)
        with torch.autocast(arguments[-1].device.type, enabled=False):
            function(*arguments)

    schema = torch.library.infer_schema(function, mutates_args=["out"])
    _library.define(f"{function.__name__}(str? missing_pack, {schema[1:]}")
    _library.impl(function.__name__, kernel, "CompositeExplicitAutograd")
    return function


def _spread(scale: Tensor | None, shifts: list[int], like: Tensor) -> Tensor | float:
    if scale is None:
        return 1.0
    scale = scale.float()
    for axis, shift in zip((-2, -1), shifts, strict=True):
        if shift:
            scale = scale.index_select(axis, torch.arange(like.shape[axis], device=like.device) >> shift)
    return scale


@functools.cache
def _int_mm_is_exact_and_fast() -> bool:
    """Without VNNI, _int_mm is a plain loop. With oneDNN held to older instructions, its sums saturate."""
    largest = torch.full((64, 64), 127, dtype=torch.int8, device="cpu")
    return torch.cpu._is_vnni_supported() and bool((torch._int_mm(largest, largest) == 64 * 127**2).all())


def _exact_product(a: Tensor, b: Tensor) -> Tensor:
    one_matrix_each = a.shape[:-2].numel() == b.shape[:-2].numel() == 1
    if a.is_cpu and _int_mm_is_exact_and_fast() and one_matrix_each and 0 < a.shape[-1] <= _LONGEST_INT32_SUM:
        # Only plain row- and column-major matrices: _int_mm does not take every stride.
        dense = [x.flatten(0, -2) for x in (a, b)]
        dense = [
            x if min(x.shape) > 1 and x.mT.is_contiguous() else x.flatten().contiguous().view(x.shape) for x in dense
        ]
        return torch._int_mm(*dense)
    return a.double() @ b.double()


def _limits(dtype: torch.dtype) -> tuple[float, float]:
    info = torch.finfo(dtype) if dtype.is_floating_point else torch.iinfo(dtype)
    return info.min, info.max


@_portable
def _portable_gemm(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor | None,
    shifts_a: list[int],
    scale_b: Tensor | None,
    shifts_b: list[int],
    bias: Tensor | None,
    out: Tensor,
) -> None:
    product = _exact_product(a, b) if a.dtype == torch.int8 else a.float() @ b.float()
    if out.is_floating_point():
        product = product.float() * (_spread(scale_a, shifts_a, a) * _spread(scale_b, shifts_b, b))
    out.copy_(product if bias is None else product + bias)


@_portable
def _portable_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    q_scale: Tensor | None,
    q_shifts: list[int],
    k_scale: Tensor | None,
    k_shifts: list[int],
    v_scale: Tensor | None,
    v_shifts: list[int],
    causal: bool,
    softmax_scale: float,
    out: Tensor,
) -> None:
    scaled = [(q, q_scale, q_shifts), (k, k_scale, k_shifts), (v, v_scale, v_shifts)]
    q, k, v = ((x.float() * _spread(scale, shifts, x)).flatten(0, -4) for x, scale, shifts in scaled)
    queries, keys = q.shape[-2], k.shape[-2]
    blind = queries if keys == 0 else max(0, queries - keys) if causal else 0
    out[..., :blind, :] = 0
    # Spelled out: PyTorch's fused CPU attention turns a row of NaN into 0 when there are few keys.
    q, k, v = q.unflatten(1, (k.shape[1], -1)), k.unsqueeze(2), v.unsqueeze(2)
    step = max(1, _SCORES_AT_ONCE // max(1, q.shape[:3].numel() * keys))
    for first in range(blind, queries, step):
        scores = (q[..., first : first + step, :] @ k.mT).mul_(softmax_scale)
        if causal:
            hidden = scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(first + keys - queries + 1)
            scores.masked_fill_(hidden, -torch.inf)
        out[..., first : first + step, :] = (scores.softmax(-1) @ v).flatten(1, 2)


@_portable
def _portable_find_scale(
    x: Tensor, block_rows: int, block_cols: int, skip_nonfinite: bool, dtype: torch.dtype, out: Tensor
) -> None:
    magnitudes = x.abs().nan_to_num(0, 0) if skip_nonfinite else x.abs()
    padded = F.pad(magnitudes, (0, -x.shape[-1] % block_cols, 0, -x.shape[-2] % block_rows))
    largest = padded.unflatten(-1, (-1, block_cols)).amax(-1).unflatten(-2, (-1, block_rows)).amax(-2).float()
    scale = (largest / _limits(dtype)[1]).clamp_min(torch.finfo(torch.float32).tiny)
    scale = scale.clamp_max(_limits(out.dtype)[1]).where(scale.isfinite(), scale)
    out.copy_(scale)
    if out.dtype != torch.float32:  # Round up, so that nothing saturates.
        out.view(torch.uint8 if out.itemsize == 1 else torch.int16).add_(out.float() < scale)


@_portable
def _portable_quantize(x: Tensor, scale: Tensor, shifts: list[int], out: Tensor) -> None:
    scaled = (x.float() / _spread(scale, shifts, x)).clamp_(*_limits(out.dtype))
    out.copy_(scaled if out.is_floating_point() else scaled.nan_to_num_(0).round_())


@_portable
def _portable_dequantize(data: Tensor, scale: Tensor, shifts: list[int], out: Tensor) -> None:
    out.copy_(data.float() * _spread(scale, shifts, data))
