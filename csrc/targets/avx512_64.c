#ifdef __x86_64__
#define TABLE avx512_64
#define BITS 64
#define VECTOR_BYTES 64
#define TARGET __attribute__((target("avx512f,avx512dq,avx512bw,avx512vl,fma")))
#define INTRINSIC(name) _mm512_##name##_pd
#include "../kernels.h"
#endif
