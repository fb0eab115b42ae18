// The part of CUDA's driver API that tr8 calls, restated so that the build needs no toolkit. Tests hold it against
// cuda.h. Handles are void*, and enumerations int.
#pragma once

#include <cstdint>

namespace tr8::cuda {

struct alignas(128) TensorMap {
  uint64_t opaque[16];
};

struct LaunchAttribute {
  int id;
  alignas(8) unsigned value[16];
};

struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
  void* stream;
  LaunchAttribute* attributes;
  unsigned num_attributes;
};

constexpr int kMultiprocessorCount = 16, kCapabilityMajor = 75, kCapabilityMinor = 76;
constexpr int kClusterDimension = 4, kProgrammaticStreamSerialization = 6;
constexpr int kUint8 = 0, kUint16 = 1, kInterleaveNone = 0, kSwizzle64 = 2, kSwizzle128 = 3, kPromoteL2To256 = 3,
              kFillZeros = 0;

#define TR8_CUDA_FUNCTIONS(F)                                                                                  \
  F(cuGetErrorString, int(int, const char**))                                                                  \
  F(cuDeviceGet, int(int*, int))                                                                               \
  F(cuDeviceGetAttribute, int(int*, int, int))                                                                 \
  F(cuDevicePrimaryCtxRetain, int(void**, int))                                                                \
  F(cuCtxPushCurrent_v2, int(void*))                                                                           \
  F(cuCtxPopCurrent_v2, int(void**))                                                                           \
  F(cuModuleLoad, int(void**, const char*))                                                                    \
  F(cuModuleGetFunction, int(void**, void*, const char*))                                                      \
  F(cuLaunchKernelEx, int(const tr8::cuda::LaunchConfig*, void*, void**, void**))                              \
  F(cuTensorMapEncodeTiled, int(tr8::cuda::TensorMap*, int, uint32_t, void*, const uint64_t*, const uint64_t*, \
                                const uint32_t*, const uint32_t*, int, int, int, int))

}  // namespace tr8::cuda
