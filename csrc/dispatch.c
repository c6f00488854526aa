/* Finding a kernel by target, width and name. */
#include <string.h>

#include "fastmlp.h"

extern const NamedKernel portable_32[], portable_64[], avx2_32[], avx2_64[], avx512_32[], avx512_64[];

static const NamedKernel *table(const char *target, int bits) {
#ifdef __x86_64__
    if (!strcmp(target, "avx512") && __builtin_cpu_supports("avx512f") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512vl"))
        return bits == 32 ? avx512_32 : avx512_64;
    if (!strcmp(target, "avx2") && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return bits == 32 ? avx2_32 : avx2_64;
#endif
    if (!strcmp(target, "portable")) return bits == 32 ? portable_32 : portable_64;
    return NULL;
}

int fastmlp_supports(const char *target) { return table(target, 32) != NULL; }

uintptr_t fastmlp_kernel(const char *target, int bits, const char *name) {
    for (const NamedKernel *each = table(target, bits); each && each->name; each++)
        if (!strcmp(each->name, name)) return (uintptr_t)each->function;
    return 0;
}
