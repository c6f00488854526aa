/* Matrix products: the register tile, dot products, column sums and the sparse first layer. */

enum { TILE_VECTORS = VECTOR_BYTES == 64 ? 4 : 2 };

INLINE void finish(const Product *op, Worker *worker, int64_t row, int64_t rows) {
    const Op *next = op->finish;
    if (next) ((kernel *)next->kernel)(next, worker, row, rows);
}

/* Hides where a pointer came from, or GCC would keep a running address for each row of each matrix. */
INLINE real *corner(void *matrix, int64_t offset) {
    real *place = (real *)matrix + offset;
    __asm__("" : "+r"(place));
    return place;
}

/* A (height, vectors) piece of c, held in registers over the whole depth. */
INLINE void tile(const Product *op, int64_t row, int64_t column, int height, int vectors) {
    lanes sums[8][TILE_VECTORS];
    UNROLLED for (int r = 0; r < height; r++)
        UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = splat(0);
    if (op->start) {
        const real *start = corner(op->start, row * op->start_stride + column);
        UNROLLED for (int r = 0; r < height; r++)
            UNROLLED for (int v = 0; v < vectors; v++)
                sums[r][v] = load(start + r * op->start_stride + v * LANES);
    }

    const real *a = (real *)op->a + row * op->a_stride, *b = (real *)op->b + column;
    for (int64_t i = op->depth; i > 0; i--, a += op->a_depth_stride, b += op->b_stride) {
        lanes b_row[TILE_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) b_row[v] = load(b + v * LANES);
        UNROLLED for (int r = 0; r < height; r++)
            UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] += a[r * op->a_stride] * b_row[v];
    }

    if (op->gate) {
        const real *gate = corner(op->gate, row * op->gate_stride + column);
        UNROLLED for (int r = 0; r < height; r++)
            UNROLLED for (int v = 0; v < vectors; v++)
                sums[r][v] *= load(gate + r * op->gate_stride + v * LANES);
    }
    real *c = corner(op->c, (op->transient ? 0 : row) * op->c_stride + column);
    UNROLLED for (int r = 0; r < height; r++)
        UNROLLED for (int v = 0; v < vectors; v++) store(c + r * op->c_stride + v * LANES, sums[r][v]);
}

/* Strips of this height, from `row` for as long as they fit. Returns the next row. */
INLINE int64_t strips(const Product *op, Worker *worker, int64_t row, int64_t rows, int height, int vectors) {
    for (; row + height <= rows; row += height) {
        for (int64_t column = 0; column < op->columns; column += vectors * LANES)
            tile(op, row, column, height, vectors);
        finish(op, worker, row, height);
    }
    return row;
}

INLINE void product(Product op, Worker *worker, int64_t rows, int vectors) {
    if (op.height) {
        op.depth = rows;
        rows = op.height;
        if (worker->first_block) op.start = NULL;
    }
    int64_t row = strips(&op, worker, 0, rows, vectors == TILE_VECTORS ? 6 : 8, vectors);
    row = strips(&op, worker, row, rows, 4, vectors);
    row = strips(&op, worker, row, rows, 2, vectors);
    strips(&op, worker, row, rows, 1, vectors);
}

/* With b stored transposed. Each vector of c comes from `outputs` of its rows. */
INLINE void dots(Product op, Worker *worker, int64_t rows, int outputs) {
    for (int64_t column = 0; column < op.columns; column += LANES)
        for (int64_t row = 0; row < rows; row++) {
            const real *a = (real *)op.a + row * op.a_stride, *b = (real *)op.b + column * op.b_stride;
            lanes sums[LANES];
            UNROLLED for (int j = 0; j < LANES; j++) sums[j] = splat(0);
            for (int64_t i = 0; i < op.depth; i += LANES)
                UNROLLED for (int j = 0; j < outputs; j++)
                    sums[j] += load(a + i) * load(b + j * op.b_stride + i);
            UNROLLED for (int n = LANES / 2; n > 0; n /= 2)
                UNROLLED for (int j = 0; j < LANES / 2; j++)
                    if (j < n) sums[j] = add_pairs(sums[2 * j], sums[2 * j + 1]);
            if (op.start) sums[0] += load((real *)op.start + row * op.start_stride + column);
            if (op.gate) sums[0] *= load((real *)op.gate + row * op.gate_stride + column);
            store((real *)op.c + row * op.c_stride + column, sums[0]);
        }
    finish(&op, worker, 0, rows);
}

KERNEL_FUNCTION(column_sums) {
    const Product *sum = op;
    for (int64_t column = 0; column < sum->columns; column += LANES) {
        const real *b = (real *)sum->b + column;
        real *c = (real *)sum->c + column;
        lanes sums[4] = {splat(0), splat(0), splat(0), splat(0)};
        for (row = 0; row + 4 <= rows; row += 4)
            UNROLLED for (int i = 0; i < 4; i++) sums[i] += load(b + (row + i) * sum->b_stride);
        for (; row < rows; row++) sums[0] += load(b + row * sum->b_stride);
        lanes old = sum->start && !worker->first_block ? load(c) : splat(0);
        store(c, old + (sums[0] + sums[1]) + (sums[2] + sums[3]));
    }
    finish(sum, worker, 0, 1);
}

INLINE void sparse_product(SparseProduct op, const Worker *worker, int64_t rows, int gradient) {
    const Job *job = worker->job;
    const real *values = array_data(job->inputs);
    const int32_t *features = array_data(job->indices);
    const int64_t *offsets = array_data(job->offsets);
    real *table = op.table;
    uint8_t *touched = op.touched;
    if (gradient && worker->first_block)
        for (int64_t feature = op.first_feature; feature < op.last_feature; feature++)
            if (touched[feature]) {
                touched[feature] = (uint8_t)op.keep_marks;
                memset(table + feature * op.table_stride, 0, op.table_stride * sizeof(real));
            }

    for (int64_t row = 0; row < rows; row++) {
        const int64_t *bounds = offsets + row_at(job, worker->position + op.first_row + row);
        real *dense = (real *)op.dense + row * op.dense_stride;
        for (int64_t entry = bounds[0], end = bounds[1]; entry < end; entry++) {
            int64_t feature = features[entry];
            if (feature < op.first_feature || feature >= op.last_feature) continue;
            real x = op.scale ? values[entry] * (real)((double *)op.scale)[feature] : values[entry];
            if (gradient) touched[feature] = 1;
            real *weights = table + feature * op.table_stride;
            real *source = gradient ? dense : weights, *target = gradient ? weights : dense;
            for (int64_t column = 0; column < op.columns; column += LANES)
                store(target + column, load(target + column) + x * load(source + column));
        }
    }
}
