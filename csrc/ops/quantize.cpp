// quantize and dequantize.
#include <torch/csrc/stable/library.h>

#include <bit>

#include "ops/call.h"
#include "ops/ops.h"

namespace tr8::ops {
namespace {

// Dense, with the axes in the same order in memory. The stable API's empty_like takes no type.
Tensor empty_like(const Tensor& tensor, Format format) {
  using torch::stable::detail::from;
  StableIValue stack[] = {from(tensor),       from(OptionalType(scalar_type_of(format))),
                          from(std::nullopt), from(std::nullopt),
                          from(std::nullopt), from(std::nullopt)};
  TORCH_ERROR_CODE_CHECK(torch_call_dispatcher("aten::empty_like", "", stack, TORCH_ABI_VERSION));
  return torch::stable::detail::to<Tensor>(stack[0]);
}

bool is_block_size(int64_t size) {
  return size == -1 || size == 1 || (size >= 32 && std::has_single_bit(static_cast<uint64_t>(size)));
}

int64_t count_blocks(int64_t size, int64_t block) { return block == -1 ? 1 : ceil_div(size, block); }

}  // namespace

std::tuple<Tensor, Tensor> quantize(const Tensor& x, ScalarType dtype, const std::vector<int64_t>& block,
                                    OptionalType scale_dtype) {
  Call call("x", x);
  ScalingProblem p{.in = call.input("x", x, kFloatFormats)};
  require(x.dim() > 0, "x has no axes; give it at least one");
  require(block.size() == 2 && std::ranges::all_of(block, is_block_size), "block is ", Shape(block),
          ", but must be two sizes, each 1, a power of two from 32, or -1 for the whole axis");
  Axes blocks = p.in.sizes;
  blocks[kRowAxis] = count_blocks(p.in.rows(), block[0]);
  blocks[kColAxis] = count_blocks(p.in.cols(), block[1]);

  const Tensor data = empty_like(x, format_of("dtype", dtype, kQuantizedFormats));
  const Tensor scale = call.allocate(Shape(blocks, x.dim()),
                                     format_of("scale_dtype", scale_dtype.value_or(ScalarType::Float), kScaleFormats));
  p.out = call.output(data, kQuantizedFormats);
  p.scale = call.output(scale, kScaleFormats);
  fit_scale("scale", p.scale, Shape(scale), p.in, Shape(x));
  call.dynamic_quantize(p);
  call.finish();
  return {data, scale};
}

Tensor quantize_static(const Tensor& x, ScalarType dtype, const Tensor& scale) {
  Call call("x", x);
  ScalingProblem p{.in = call.input("x", x, kFloatFormats)};
  p.scale = call.scale("scale", scale, p.in, Shape(x));
  const Tensor data = empty_like(x, format_of("dtype", dtype, kQuantizedFormats));
  p.out = call.output(data, kQuantizedFormats);
  call.static_quantize(p);
  call.finish();
  return data;
}

Tensor dequantize(const Tensor& data, const Tensor& scale, OptionalType dtype) {
  Call call("data", data);
  ScalingProblem p{.in = call.input("data", data, kQuantizedFormats)};
  p.scale = call.scale("scale", scale, p.in, Shape(data));
  const Tensor out = empty_like(data, format_of("dtype", dtype.value_or(ScalarType::Float), kFloatFormats));
  p.out = call.output(out, kFloatFormats);
  call.dequantize(p);
  call.finish();
  return out;
}

}  // namespace tr8::ops
