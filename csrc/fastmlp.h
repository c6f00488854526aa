/* fastmlp's C backend: the kernels, and the loop that runs a plan.
 *
 * Python plans the work (fastmlp/native/) and lays it out as records. fastmlp/native/records.py
 * documents each record and the contract of each kernel. The build writes them to records.h, and
 * the formulas of fastmlp/formulas/ to formulas.h. Nothing here allocates or checks bounds.
 */
#ifndef FASTMLP_H
#define FASTMLP_H

#include <stdint.h>

#include "records.h"

/* Do rows [row, row + rows) of the record `op`. */
typedef void kernel(const void *op, Worker *worker, int64_t row, int64_t rows);

/* Each file in targets/ exports a table of these that ends in a null name. */
typedef struct {
    const char *name;
    kernel *function;
} NamedKernel;

/* Whether this CPU runs the target "avx512", "avx2" or "portable". */
int fastmlp_supports(const char *target);

/* A kernel's address for a supported target and 32 or 64 bits, or 0 if there is none. */
uintptr_t fastmlp_kernel(const char *target, int bits, const char *name);

/* Run the Job at this address with the caller as worker 0, and return its status. */
int64_t fastmlp_run(uintptr_t job);

/* Work as helper `index` of the Team at this address, for ever. */
void fastmlp_serve(uintptr_t team, int64_t index);

#endif
