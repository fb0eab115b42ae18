"""Inputs, and float64 answers from plain PyTorch with a bound on each element's error."""

import torch
import torch.nn.functional as F

ROUNDING = {torch.bfloat16: 2**-8, torch.float16: 2**-11, torch.float32: 2**-24}
POISON = 0x7F  # NaN in both fp8 types.


def random_8bit(shape, dtype):
    if dtype == torch.int8:
        return torch.randint(-128, 128, shape, dtype=dtype)
    return torch.randn(shape).to(dtype)


def laid_out(x, *, column_major=False, align=16, offset=0):
    """A view of x's values, its rows (or columns) padded with poison to a multiple of `align` elements."""
    source = x.mT if column_major else x
    *outer, width = source.shape
    shape = torch.Size([*outer, -(-width // align) * align])
    buffer = torch.full([(offset + shape.numel()) * x.itemsize], POISON, dtype=torch.uint8).view(x.dtype)
    view = buffer[offset:].view(shape)[..., :width].copy_(source)
    return view.mT if column_major else view


def spread(scale, shape, block=(1, 1)):
    """A scale's value at each element of an operand of this shape."""
    if scale is None:
        return torch.ones((), dtype=torch.float64)
    scale = scale.float().double()
    for axis, side in zip((-2, -1), block, strict=True):
        if side > 1:
            scale = scale.repeat_interleave(side, axis).narrow(axis, 0, shape[axis])
    return scale


def assert_within(actual, expected, bound):
    """Element by element, allowing for one rounding to `actual`'s type."""
    assert actual.shape == expected.shape
    assert torch.equal(actual.isnan(), expected.isnan())
    smallest_step = torch.finfo(actual.dtype).smallest_normal * torch.finfo(actual.dtype).eps
    allowed = bound + ROUNDING[actual.dtype] * (expected.abs() + bound) + smallest_step
    excess = ((actual.double() - expected).abs() - allowed).nan_to_num(0, posinf=1e300)
    if (excess > 0).any():
        worst = tuple(int(i) for i in torch.unravel_index(excess.argmax(), excess.shape))
        found = f"{actual[worst]} for {expected[worst]} +- {allowed[worst]}"
        raise AssertionError(f"{(excess > 0).sum()} of {excess.numel()} elements are off; at {worst}, {found}")


def assert_product(target, actual, a, b, scale_a=None, scale_b=None, bias=None, blocks=(1, 1)):
    """Scales must broadcast against their operands; `blocks` is their size along M and along N."""
    exact = a.dtype == torch.int8
    a = a.double() * spread(scale_a, a.shape, (blocks[0], 1))
    b = b.double() * spread(scale_b, b.shape, (1, blocks[1]))
    bias = torch.zeros(()) if bias is None else bias.double()
    expected = a @ b + bias
    if actual.dtype == torch.int32:
        assert torch.equal(actual.double(), expected)
        return
    # int8 sums are exact, and only the fp32 epilogue rounds. Hopper's matrix unit keeps 13 bits of an fp8 sum for 128
    # steps of K; elsewhere fp8 sums are fp32.
    relative = 2**-22 if exact else 2**-11 if target.architecture == "sm_90a" else 2**-20
    magnitude = (a @ b).abs() + 2**-30 * (a.abs() @ b.abs()) if exact else a.abs() @ b.abs()
    assert_within(actual, expected, relative * magnitude + 2**-22 * bias.abs())


def exact_attention(q, k, v, causal=False, softmax_scale=None):
    queries, keys = q.shape[2], k.shape[2]
    mask = torch.ones(queries, keys, dtype=torch.bool, device=q.device).tril(keys - queries if causal else keys)
    q = q.double() * (q.shape[3] ** -0.5 if softmax_scale is None else softmax_scale)
    out = F.scaled_dot_product_attention(q, k.double(), v.double(), mask, scale=1, enable_gqa=True)
    return out.where(mask.any(1, keepdim=True), 0)


def assert_attention(target, actual, q, k, v, **options):
    """q, k and v are the dequantized operands."""
    expected = exact_attention(q, k, v, **options)
    mean_magnitude = exact_attention(q, k, v.abs(), **options)
    if target.portable:
        return assert_within(actual, expected, 2**-16 * mean_magnitude)
    # The kernels round each weight to e4m3, by at most 2^-4 of itself, in the sum and in its normalizer alike.
    assert_within(actual, expected, 2**-4 * (mean_magnitude + expected.abs()))
    # Those errors are independent, with a root mean square of 2.7%, so the whole result is closer.
    if expected.numel() >= 1024:
        assert (actual.double() - expected).nan_to_num().norm() <= 0.035 * expected.nan_to_num().norm()
