// Compiles only if the APIs that tr8 restates agree with the vendor's own header, which CHECK_HIP or CHECK_CUDA picks.
#include <cstddef>
#include <type_traits>

// A type as the calling convention sees it: a pointer to any struct is a void*, and an enumeration is an int.
template <class T>
struct Plain {
  using Type = std::conditional_t<std::is_enum_v<T>, int, std::conditional_t<std::is_class_v<T>, void, T>>;
};
template <class T>
struct Plain<const T> {
  using Type = const typename Plain<T>::Type;
};
template <class T>
struct Plain<T*> {
  using Type = typename Plain<T>::Type*;
};
template <class Result, class... Arguments>
struct Plain<Result(Arguments...)> {
  using Type = typename Plain<Result>::Type(typename Plain<Arguments>::Type...);
};

#define SAME_SIGNATURE(name, ...) \
  static_assert(std::is_same_v<Plain<decltype(name)>::Type, Plain<__VA_ARGS__>::Type>, #name);

template <class Ours, class Theirs>
constexpr bool kSameRoom = sizeof(Ours) == sizeof(Theirs) && alignof(Ours) >= alignof(Theirs);

#ifdef CHECK_HIP
#include <hip/hip_runtime_api.h>

#include "runtime/hip_api.h"

using tr8::hip::DeviceProperties;

TR8_HIP_FUNCTIONS(SAME_SIGNATURE)
static_assert(kSameRoom<DeviceProperties, hipDeviceProp_tR0600>);
static_assert(offsetof(DeviceProperties, gcnArchName) == offsetof(hipDeviceProp_tR0600, gcnArchName));
static_assert(offsetof(DeviceProperties, multiProcessorCount) == offsetof(hipDeviceProp_tR0600, multiProcessorCount));
#endif

#ifdef CHECK_CUDA
#include <cuda.h>

#include "runtime/cuda_api.h"

using namespace tr8::cuda;

TR8_CUDA_FUNCTIONS(SAME_SIGNATURE)
static_assert(kSameRoom<TensorMap, CUtensorMap> && kSameRoom<LaunchConfig, CUlaunchConfig> &&
              kSameRoom<LaunchAttribute, CUlaunchAttribute>);
static_assert(offsetof(LaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
static_assert(offsetof(LaunchConfig, block) == offsetof(CUlaunchConfig, blockDimX));
static_assert(offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(LaunchConfig, attributes) == offsetof(CUlaunchConfig, attrs));
static_assert(offsetof(LaunchConfig, num_attributes) == offsetof(CUlaunchConfig, numAttrs));
static_assert(kMultiprocessorCount == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(kCapabilityMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(kCapabilityMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(kClusterDimension == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
static_assert(kProgrammaticStreamSerialization == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
static_assert(kUint8 == CU_TENSOR_MAP_DATA_TYPE_UINT8 && kUint16 == CU_TENSOR_MAP_DATA_TYPE_UINT16);
static_assert(kSwizzle64 == CU_TENSOR_MAP_SWIZZLE_64B && kSwizzle128 == CU_TENSOR_MAP_SWIZZLE_128B);
static_assert(kInterleaveNone == CU_TENSOR_MAP_INTERLEAVE_NONE && kFillZeros == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
static_assert(kPromoteL2To256 == CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
#endif
