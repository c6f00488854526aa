/* The vector types and primitives. A file in targets/ first defines:
 *   BITS (32 or 64), VECTOR_BYTES, TARGET (a function attribute) and TABLE (the exported name).
 */
#include <math.h>
#include <string.h>

#include "fastmlp.h"

#if BITS == 32
typedef float real;
typedef uint32_t word;
typedef int32_t flag;
#else
typedef double real;
typedef uint64_t word;
typedef int64_t flag;
#endif

#define LANES (8 * VECTOR_BYTES / BITS)
typedef real lanes __attribute__((vector_size(VECTOR_BYTES)));
typedef word bits __attribute__((vector_size(VECTOR_BYTES)));
typedef flag mask __attribute__((vector_size(VECTOR_BYTES)));

/* Helpers and templates are inlined into each kernel, where their constant arguments fold. */
#define INLINE static inline __attribute__((always_inline)) TARGET
#define UNROLLED _Pragma("GCC unroll 32")
#define UNUSED __attribute__((unused))
#define KERNEL_FUNCTION(name) \
    static TARGET void name(const void *op, Worker *worker UNUSED, int64_t row UNUSED, int64_t rows UNUSED)

/* Lane numbers; and for two vectors, their first halves zipped, and their even lanes. */
#if LANES == 16
#define IOTA 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
#define ZIP(n) n, n + 16, n + 1, n + 17, n + 2, n + 18, n + 3, n + 19, \
               n + 4, n + 20, n + 5, n + 21, n + 6, n + 22, n + 7, n + 23
#define EVENS(n) n, n + 2, n + 4, n + 6, n + 8, n + 10, n + 12, n + 14, \
                 n + 16, n + 18, n + 20, n + 22, n + 24, n + 26, n + 28, n + 30
#elif LANES == 8
#define IOTA 0, 1, 2, 3, 4, 5, 6, 7
#define ZIP(n) n, n + 8, n + 1, n + 9, n + 2, n + 10, n + 3, n + 11
#define EVENS(n) n, n + 2, n + 4, n + 6, n + 8, n + 10, n + 12, n + 14
#elif LANES == 4
#define IOTA 0, 1, 2, 3
#define ZIP(n) n, n + 4, n + 1, n + 5
#define EVENS(n) n, n + 2, n + 4, n + 6
#else
#define IOTA 0, 1
#define ZIP(n) n, n + 2
#define EVENS(n) n, n + 2
#endif

INLINE lanes splat(real x) { return x - (lanes){0}; } /* x - 0 folds away; x + 0 would not */
INLINE bits splat_bits(word x) { return x + (bits){0}; }

INLINE lanes load(const real *from) {
    lanes x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void store(real *to, lanes x) { memcpy(to, &x, sizeof x); }

INLINE lanes choose(mask which, lanes if_true, lanes if_false) {
    return (lanes)((which & (mask)if_true) | (~which & (mask)if_false));
}

INLINE lanes absolute(lanes x) { return (lanes)((bits)x << 1 >> 1); }

/* All keep a NaN in x. */
#ifdef INTRINSIC
#include <immintrin.h>
INLINE lanes maximum(lanes x, lanes floor) { return INTRINSIC(max)(floor, x); }
INLINE lanes minimum(lanes x, lanes ceiling) { return INTRINSIC(min)(ceiling, x); }
INLINE lanes square_root(lanes x) { return INTRINSIC(sqrt)(x); }
#else
INLINE lanes maximum(lanes x, lanes floor) { return choose(x < floor, floor, x); }
INLINE lanes minimum(lanes x, lanes ceiling) { return choose(x > ceiling, ceiling, x); }
INLINE lanes square_root(lanes x) {
    UNROLLED for (int i = 0; i < LANES; i++) x[i] = (real)sqrt(x[i]);
    return x;
}
#endif

/* The sums of neighbouring lanes: x's in the first half, y's in the second. */
INLINE lanes add_pairs(lanes x, lanes y) {
    return __builtin_shufflevector(x, y, EVENS(0)) + __builtin_shufflevector(x, y, EVENS(1));
}

INLINE real total(lanes x) {
    UNROLLED for (int n = LANES; n > 1; n /= 2) x = add_pairs(x, x);
    return x[0];
}

INLINE const void *array_data(const void *array) { return ((const Array *)array)->data; }

/* The row of the data at a position in the job's order. */
INLINE int64_t row_at(const Job *job, int64_t position) {
    return job->order ? ((const int64_t *)array_data(job->order))[position] : position;
}
