#ifdef __x86_64__
#define TABLE avx2_32
#define BITS 32
#define VECTOR_BYTES 32
#define TARGET __attribute__((target("avx2,fma")))
#define INTRINSIC(name) _mm256_##name##_ps
#include "../kernels.h"
#endif
