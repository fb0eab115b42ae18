// What the small HIP kernels of these tests use in place of HIP's headers.
#pragma once

#define KERNEL extern "C" __attribute__((global)) void
#define DEVICE __attribute__((host, device)) inline
#define SHARED __attribute__((shared, aligned(16)))
#define LDS(pointer) ((__attribute__((address_space(3))) void*)(pointer))
#define GLOBAL(pointer) ((__attribute__((address_space(1))) void*)(pointer))
#define LDS_ADDRESS(pointer) ((unsigned)(unsigned long)LDS(pointer))
#define THREAD __builtin_amdgcn_workitem_id_x()
#define WAVE __builtin_amdgcn_readfirstlane(THREAD / 64)
#define LANE (THREAD % 64)

// In assembly, so that the compiler neither adds waits of its own nor moves memory accesses across these.
#define WAIT(counts) asm volatile("s_waitcnt " counts ::: "memory")
#define BARRIER() asm volatile("s_barrier" ::: "memory")

template <class T, int kSize>
using Vector = T __attribute__((ext_vector_type(kSize)));
