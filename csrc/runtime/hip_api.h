// The part of HIP's API that tr8 calls, restated so that the build needs no ROCm. Tests hold it against HIP's own
// headers and library. Handles are void*, and enumerations int.
#pragma once

namespace tr8::hip {

// hipDeviceProp_tR0600. The function without that suffix fills an older layout.
struct alignas(8) DeviceProperties {
  char unused_1[388];
  int multiProcessorCount;
  char unused_2[768];
  char gcnArchName[256];
  char unused_3[56];
};

#define TR8_HIP_FUNCTIONS(F)                                            \
  F(hipGetErrorString, const char*(int))                                \
  F(hipGetDevicePropertiesR0600, int(tr8::hip::DeviceProperties*, int)) \
  F(hipGetDevice, int(int*))                                            \
  F(hipSetDevice, int(int))                                             \
  F(hipModuleLoad, int(void**, const char*))                            \
  F(hipModuleGetFunction, int(void**, void*, const char*))              \
  F(hipModuleLaunchKernel,                                              \
    int(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**, void**))

}  // namespace tr8::hip
