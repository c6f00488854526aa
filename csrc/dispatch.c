/* Finding a kernel by target and name. */
#include <string.h>

#include "fastmlp.h"

extern const NamedKernel portable_kernels[], avx2_kernels[], avx512_kernels[];

int fastmlp_supports(const char *feature) {
#ifdef __x86_64__
    if (!strcmp(feature, "avx512"))
        return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
               __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
    if (!strcmp(feature, "avx2")) return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (!strcmp(feature, "bf16")) return __builtin_cpu_supports("avx512bf16") != 0;
#endif
    return !strcmp(feature, "portable");
}

uintptr_t fastmlp_kernel(const char *target, const char *name) {
    const NamedKernel *each = portable_kernels;
#ifdef __x86_64__
    if (!strcmp(target, "avx512")) each = avx512_kernels;
    if (!strcmp(target, "avx2")) each = avx2_kernels;
#else
    (void)target;
#endif
    for (; each->name; each++)
        if (!strcmp(each->name, name)) return (uintptr_t)each->function;
    return 0;
}
