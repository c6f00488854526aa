/* Kernels that move data: gather, scatter and transpose. */

typedef enum { f4, f8, i1, i2, i4, i8, u1, u2, u4, u8 } Source; /* NumPy's type codes */

INLINE int source_bytes(Source source) {
    const int sizes[] = {4, 8, 1, 2, 4, 8, 1, 2, 4, 8};
    return sizes[source];
}

typedef double doubles __attribute__((vector_size(LANES * sizeof(double))));

/* The body of `converted` for one type. `from` need not be aligned. */
#define CONVERT(type) {                                                             \
    type given __attribute__((vector_size(LANES * sizeof(type)))), one;             \
    if (count == LANES) {                                                           \
        memcpy(&given, from, sizeof given);                                         \
        if (!scaled) return __builtin_convertvector(given, lanes);                  \
        doubles wide = __builtin_convertvector(given, doubles);                     \
        return __builtin_convertvector((wide - shift) * scale, lanes);              \
    }                                                                               \
    UNROLLED for (int i = 0; i < count; i++) {                                      \
        memcpy(&one, from + i * sizeof one, sizeof one);                            \
        x[i] = scaled ? (real)((one - shift[i]) * scale[i]) : (real)one;            \
    }                                                                               \
    return x;                                                                       \
}

/* `count` neighbouring elements, converted and scaled, in the first lanes. */
INLINE lanes converted(const Move *op, const char *from, int64_t column, Source source, int scaled, int count) {
    doubles shift = {0}, scale = {0};
    lanes x = {0};
    if (scaled) {
        memcpy(&shift, (double *)op->shift + column, count * sizeof(double));
        memcpy(&scale, (double *)op->scale + column, count * sizeof(double));
    }
    switch (source) {
    case f4: CONVERT(float)
    case f8: CONVERT(double)
    case i1: CONVERT(int8_t)
    case i2: CONVERT(int16_t)
    case i4: CONVERT(int32_t)
    case i8: CONVERT(int64_t)
    case u1: CONVERT(uint8_t)
    case u2: CONVERT(uint16_t)
    case u4: CONVERT(uint32_t)
    default: CONVERT(uint64_t)
    }
}

typedef struct {
    char *data; /* at the first column to move */
    int64_t row_bytes, column_bytes;
} View;

INLINE View moved_array(const Move *op) {
    const Array *array = *(Array **)op->array;
    const intptr_t *strides = array->strides;
    int64_t column_bytes = strides[array->dimensions - 1];
    return (View){(char *)array->data + op->first_column * column_bytes, strides[0], column_bytes};
}

/* `count` columns at a time. The last piece overlaps the one before, so none leaves the row. */
INLINE void gather_rows(Move op, View view, Worker *worker, int64_t rows, Source source, int scaled, int count) {
    const Job job = *(Job *)worker->job;
    const int64_t first = worker->position + op.first_row;
    const lanes low = splat((real)op.low), high = splat((real)op.high);
    lanes flaws = splat(0); /* the distance outside the range, or NaN */
    for (int64_t row = 0; row < rows; row++) {
        int64_t later = first + row + op.lookahead < job.end ? first + row + op.lookahead : job.end - 1;
        const char *now = view.data + row_at(&job, first + row) * view.row_bytes;
        const char *soon = view.data + row_at(&job, later) * view.row_bytes;
        for (int64_t next = 0; next < op.columns; next += count) {
            int64_t column = next + count < op.columns ? next : op.columns - count;
            int64_t offset = column * (count == 1 ? view.column_bytes : source_bytes(source));
            __builtin_prefetch(soon + offset);
            lanes x = converted(&op, now + offset, column, source, scaled, count);
            flaws = (lanes)((bits)flaws | (bits)(minimum(maximum(x, low), high) - x));
            memcpy((real *)op.buffer + row * op.stride + column, &x, count * sizeof(real));
        }
    }
    UNROLLED for (int i = 0; i < count; i++)
        if (flaws[i] != 0) worker->invalid = 1;
}

INLINE void gather(const Move *op, Worker *worker, int64_t rows, Source source, int scaled) {
    View view = moved_array(op);
    int contiguous = view.column_bytes == source_bytes(source);
    if (contiguous && op->columns >= LANES)
        gather_rows(*op, view, worker, rows, source, scaled, LANES);
    else if (contiguous && LANES > 4 && op->columns >= 4)
        gather_rows(*op, view, worker, rows, source, scaled, LANES > 4 ? 4 : 1);
    else
        gather_rows(*op, view, worker, rows, source, scaled, 1);
}

INLINE void scatter(Move op, const Worker *worker, int64_t rows, int scaled) {
    const View view = moved_array(&op);
    const double *shift = op.shift, *scale = op.scale;
    for (int64_t row = 0; row < rows; row++) {
        const real *from = (real *)op.buffer + row * op.stride;
        real *to = (real *)(view.data + (worker->position + op.first_row + row) * view.row_bytes);
        for (int64_t column = 0; column < op.columns; column++)
            to[column] = scaled ? (real)((from[column] - shift[column]) * scale[column]) : from[column];
    }
}

KERNEL_FUNCTION(transpose) {
    const Rearrange move = *(const Rearrange *)op;
    const int64_t height = move.height ? move.height : rows, width = move.height ? rows : move.columns;
    for (row = 0; row < height; row += LANES)
        for (int64_t column = 0; column < width; column += LANES) {
            const real *source = (real *)move.source + row * move.source_stride + column;
            real *target = (real *)move.target + column * move.target_stride + row;
            lanes square[LANES], zipped[LANES];
            UNROLLED for (int i = 0; i < LANES; i++) square[i] = load(source + i * move.source_stride);
            UNROLLED for (int n = LANES; n > 1; n /= 2) { /* log2(LANES) perfect shuffles transpose */
                UNROLLED for (int i = 0; i < LANES / 2; i++) {
                    lanes x = square[i], y = square[i + LANES / 2];
                    zipped[2 * i] = __builtin_shufflevector(x, y, ZIP(0));
                    zipped[2 * i + 1] = __builtin_shufflevector(x, y, ZIP(LANES / 2));
                }
                UNROLLED for (int i = 0; i < LANES; i++) square[i] = zipped[i];
            }
            UNROLLED for (int i = 0; i < LANES; i++) store(target + i * move.target_stride, square[i]);
        }
}
