/* Every kernel, for the target and width that the including file has defined. */
#include "vectors.h"

#include "formulas.h"

#include "elementwise.h"
#include "moves.h"
#include "products.h"

/* X(name, template call) for each kernel. FORMULA_KERNELS comes from formulas.h. */
#define PRODUCT(X, vectors) X(product_##vectors, product(*(const Product *)op, worker, rows, vectors))
#define DOTS(X, outputs) X(dots_##outputs, dots(*(const Product *)op, worker, rows, outputs < LANES ? outputs : LANES))
#define GATHER(X, source) \
    X(gather_0_##source, gather(op, worker, rows, source, 0)) \
    X(gather_1_##source, gather(op, worker, rows, source, 1))
#if VECTOR_BYTES == 64
#define WIDE_PRODUCTS(X) PRODUCT(X, 3) PRODUCT(X, 4)
#else
#define WIDE_PRODUCTS(X)
#endif

#define TEMPLATE_KERNELS(X) \
    PRODUCT(X, 1) PRODUCT(X, 2) WIDE_PRODUCTS(X) \
    DOTS(X, 1) DOTS(X, 2) DOTS(X, 4) DOTS(X, 8) DOTS(X, 16) \
    X(sparse_0, sparse_product(*(const SparseProduct *)op, worker, rows, 0)) \
    X(sparse_1, sparse_product(*(const SparseProduct *)op, worker, rows, 1)) \
    GATHER(X, f4) GATHER(X, f8) GATHER(X, i1) GATHER(X, i2) GATHER(X, i4) \
    GATHER(X, i8) GATHER(X, u1) GATHER(X, u2) GATHER(X, u4) GATHER(X, u8) \
    X(scatter_0, scatter(*(const Move *)op, worker, rows, 0)) \
    X(scatter_1, scatter(*(const Move *)op, worker, rows, 1)) \
    FORMULA_KERNELS(X)

#define DEFINE(name, call) KERNEL_FUNCTION(name) { call; }
TEMPLATE_KERNELS(DEFINE)

#define ENTRY(name, call) {#name, name},
const NamedKernel TABLE[] = {
    TEMPLATE_KERNELS(ENTRY)
    {"column_sums", column_sums},
    {"transpose", transpose},
#if BITS == 64
    {"advance_clock", advance_clock},
    {"shuffle_rows", shuffle_rows},
#endif
    {NULL, NULL},
};
