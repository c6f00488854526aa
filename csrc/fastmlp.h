/* fastmlp's C backend.
 *
 * The kernels and the runner are written in fastmlp/engines/kernels/, and the build prints them as
 * C into build/generated/, one file for each instruction set. Python plans the work and lays it
 * out as records. Nothing here allocates or checks bounds.
 */
#ifndef FASTMLP_H
#define FASTMLP_H

#include <stdint.h>

/* Each printed file exports a table of these that ends in a null name. */
typedef struct {
    const char *name;
    void (*function)(void);
} NamedKernel;

/* Whether this CPU runs "avx512", "avx2", "portable" or "bf16". */
int fastmlp_supports(const char *feature);

/* A kernel's address for a supported target, or 0 if there is none. */
uintptr_t fastmlp_kernel(const char *target, const char *name);

/* Run the Job at this address with the caller as its leader, and return its status. */
int fastmlp_run(int64_t job);

#endif
