#ifdef __x86_64__
#define TABLE avx2_64
#define BITS 64
#define VECTOR_BYTES 32
#define TARGET __attribute__((target("avx2,fma")))
#define INTRINSIC(name) _mm256_##name##_pd
#include "../kernels.h"
#endif
