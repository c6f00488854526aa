/* Kernels that loop a formula over a buffer.
 *
 * A formula reads `in` and sets `out`. One with reductions is called in passes: pass n adds to
 * out->totals[n] and returns, and the pass after the last gives the results.
 */
typedef void formula(const Inputs *in, Results *out, int pass);

INLINE void activate(Activate op, const Worker *worker, int64_t first, int64_t rows, formula *compute, int results) {
    const Job *job = worker->job;
    const int64_t batch_row = worker->batch_row + op.first_row;
    Inputs in = {.key = splat_bits((word)op.key), .rate = splat((real)op.rate)};
    Results out;
    in.step = splat_bits((word)((int64_t)worker->steps + job->step_offset));
    for (int64_t row = first; row < first + rows; row++)
        for (int64_t column = 0; column < op.columns; column += LANES) {
            real *value = (real *)op.values + row * op.stride + column;
            in.x = load(value);
            in.row = splat_bits((word)(batch_row + row));
            in.unit = (word)(op.first_column + column) + (bits){IOTA};
            compute(&in, &out, 0);
            store(value, out.y);
            if (results > 1) store((real *)op.slopes + row * op.stride + column, out.slope);
        }
}

INLINE void read_column(const Head *op, Inputs *in, int64_t row, int64_t column) {
    const real *outputs = (real *)op->outputs + row, *targets = (real *)op->targets + row;
    const int64_t half = op->columns / 2, period = op->target_columns;
    in->column = splat((real)column);
    in->outputs = load(outputs + column * op->stride);
    in->swapped = load(outputs + (column < half ? column + half : column - half) * op->stride);
    if (period)
        in->targets = load(targets + (column < period ? column : column - period) * op->stride);
    else
        in->targets = choose(load(targets) == in->column, splat(1), splat(0));
}

/* Bit n of `maxima` says that reduction n is a maximum, not a sum. */
INLINE void head(Head op, Worker *worker, int64_t rows, formula *compute, int results, int reductions, int maxima) {
    /* No built-in loss has a second parameter. */
    Inputs in = {.width = splat((real)op.columns), .parameter0 = splat((real)op.parameter0)};
    Results out;
    lanes loss = splat(0), weights = splat(0);
    for (int64_t row = 0; row < rows; row += LANES) {
        UNROLLED for (int pass = 0; pass < reductions; pass++) {
            out.totals[pass] = splat(maxima >> pass & 1 ? -INFINITY : 0);
            for (int64_t column = 0; column < op.columns; column++) {
                read_column(&op, &in, row, column);
                compute(&in, &out, pass);
            }
        }
        lanes weight = op.weights ? load((real *)op.weights + row) : splat(1), row_loss = splat(0);
        weight = choose((lanes){IOTA} < (real)(rows - row), weight, splat(0));
        lanes row_factor = op.factors ? load((real *)op.factors + row) : splat(1);
        weight = choose(row_factor > 0, weight, splat(0));
        lanes factor = weight * row_factor * (real)op.factor;
        for (int64_t column = 0; column < op.columns; column++) {
            real *place = (real *)op.results + column * op.stride + row;
            read_column(&op, &in, row, column);
            compute(&in, &out, reductions);
            store(place, out.result * factor + (op.accumulate ? load(place) : splat(0)));
            if (results > 1) row_loss += out.loss;
        }
        loss += choose(weight > 0, row_loss * factor, splat(0));
        weights += weight;
    }
    if (results > 1) worker->loss += total(loss);
    if (op.counts) worker->weight += total(weights);
}

/* The results are the weight, its moments and a tally. */
INLINE void update(Update op, const Worker *worker, int64_t first, int64_t rows, formula *compute, int results) {
    Inputs in = {.penalized = splat((real)op.penalized)};
    Results out;
#define READ_SCALAR(name) in.name = splat((real)worker->name);
    SCALARS(READ_SCALAR)
    lanes tally = splat(0);
    for (int64_t row = first; row < first + rows; row++) {
        const real *gradients = (real *)op.gradient + (op.transient ? row - first : row) * op.gradient_stride;
        for (int64_t column = 0; column < op.columns; column += LANES) {
            const int64_t at = row * op.stride + column;
            real *weights = op.weights, *moments = op.moments;
            in.gradient = load(gradients + column);
            for (int64_t part = 1; part < op.parts; part++)
                in.gradient += load(gradients + part * op.part_stride + column);
            in.weight = load(weights + at);
            if (results > 2) in.moment1 = load(moments + at);
            if (results > 3) in.moment2 = load(moments + op.plane + at);
            compute(&in, &out, 0);
            store(weights + at, out.weight);
            if (results > 2) store(moments + at, out.moment1);
            if (results > 3) store(moments + op.plane + at, out.moment2);
            tally += out.tally;
        }
    }
    if (op.tally) *(double *)op.tally += total(tally) * op.penalized;
}

#if BITS == 64
KERNEL_FUNCTION(advance_clock) {
    const Settings *settings = ((Job *)worker->job)->settings;
    Inputs in = {.batch_weight = splat(worker->batch_weight), .batch_squares = splat(worker->batch_squares)};
    Results out;
#define READ_SETTING(name) in.name = splat(settings->name);
#define WRITE_SCALAR(name) worker->name = out.name[0];
    (void)op;
    SETTINGS(READ_SETTING)
    CLOCK(READ_SCALAR)
    advance_clock_formula(&in, &out, 0);
    CLOCK(WRITE_SCALAR)
    SCALARS(WRITE_SCALAR)
}

KERNEL_FUNCTION(shuffle_rows) {
    const Shuffle shuffle = *(const Shuffle *)op;
    Inputs in = {.mask = splat_bits(shuffle.mask), .half = splat_bits(shuffle.half)};
    Results out;
#define READ_KEY(name) in.name = splat_bits(shuffle.name);
    KEYS(READ_KEY)
    int64_t *order = shuffle.order;
    for (int64_t first = 0; first < shuffle.mask; first += LANES) {
        in.position = (word)first + (bits){IOTA};
        shuffle_rows_formula(&in, &out, 0);
        UNROLLED for (int i = 0; i < LANES; i++) { /* stored either way, so that nothing branches */
            *order = (int64_t)out.row[i];
            order += out.row[i] < (word)shuffle.count;
        }
    }
}
#endif
