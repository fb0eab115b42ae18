#include "plan/plan.h"

#include "plan/require.h"

namespace tr8 {

Array scratch_array(const Allocate& allocate, Format format, const Axes& sizes) {
  Array array{.format = format, .sizes = sizes};
  int64_t stride = size_of(format);
  for (int axis = kColAxis; axis >= 0; --axis) {
    array.strides[axis] = sizes[axis] == 1 ? 0 : stride;
    stride = ceil_div<int64_t>(stride * sizes[axis], kRowAlignment) * kRowAlignment;
  }
  array.data = allocate(stride);
  array.storage_end = array.data + stride;
  return array;
}

Launch& Plan::add(const Kernel& kernel, int64_t workgroups, const decltype(Launch::params)& params) {
  // HIP counts a grid's threads in 32 bits.
  const int64_t most = target.architecture.amd ? UINT32_MAX / kernel.threads : INT32_MAX;
  require(workgroups <= most, kernel.name, " would need ", workgroups, " workgroups, and ", kernel.target, " takes ",
          most, "; split the batch");
  return launches.emplace_back(Launch{&kernel, static_cast<uint32_t>(workgroups), params, {}});
}

}  // namespace tr8
