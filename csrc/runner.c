/* The loop that runs a plan. fastmlp/numba_backend/runner.py is its twin. */
#include <math.h>

#include "fastmlp.h"

#ifdef __x86_64__
#include <immintrin.h>
enum { FLUSH_SUBNORMALS = 0x8040 }; /* MXCSR's flush-to-zero and denormals-are-zero bits */
static unsigned float_mode(void) { return _mm_getcsr(); }
static void set_float_mode(unsigned mode) { _mm_setcsr(mode); }
static void pause_briefly(void) { _mm_pause(); }
#else /* only x86 is slow on subnormals */
enum { FLUSH_SUBNORMALS = 0 };
static unsigned float_mode(void) { return 0; }
static void set_float_mode(unsigned mode) { (void)mode; }
static void pause_briefly(void) {}
#endif

static void give_way(const Team *team) { ((int (*)(void))team->give_way)(); }

static void increment(int64_t *counter) { __atomic_fetch_add(counter, 1, __ATOMIC_ACQ_REL); }

static void wait_until(const Team *team, const int64_t *counter, int64_t goal) {
    for (int64_t spins = 0; __atomic_load_n(counter, __ATOMIC_ACQUIRE) < goal; spins++)
        spins < team->spins ? pause_briefly() : give_way(team);
}

/* Every thread reads all tallies, so all reach the same decision. */
static void commit(const Job *job, Worker *worker, int64_t rows) {
    double loss = 0, weight = job->given_weight, squares = 0;
    int64_t invalid = 0;
    for (int64_t index = 0; index < job->threads; index++) {
        const Worker *other = (Worker *)job->workers + index;
        loss += other->loss;
        weight += other->weight;
        squares += other->squares;
        invalid |= other->invalid;
    }
    worker->status = invalid ? INVALID : isfinite(loss + squares) ? 0 : DIVERGED;
    worker->skipping = worker->status || weight == 0;
    if (!worker->skipping) {
        worker->batch_weight = weight;
        worker->batch_squares = squares;
        worker->loss_sum += loss / weight * rows;
        worker->rows_sum += rows;
    }
}

static void run_ops(const Job *job, Worker *worker, Op **ops, int64_t block_rows, int64_t batch_rows) {
    for (const Op *op; (op = *ops); ops++) {
        if (op->kind == BARRIER) {
            Team *team = job->team;
            worker->meetings += job->threads;
            increment(&team->arrivals);
            wait_until(team, &team->arrivals, worker->meetings);
            continue;
        }
        if (op->kind == COMMIT) commit(job, worker, batch_rows);
        int64_t rows = op->rows, left = block_rows - op->first_row;
        if (op->batched && left < rows) rows = left > 0 ? left : 0;
        if (!worker->skipping) ((kernel *)op->kernel)(op, worker, 0, rows);
    }
}

/* One thread's part of a job. */
static void work(const Job *job, int64_t index) {
    unsigned mode = float_mode();
    set_float_mode(mode | FLUSH_SUBNORMALS);
    Worker *worker = (Worker *)job->workers + index;
    const Settings *settings = job->settings;
    worker->steps = settings->steps;
    worker->beta1_power = settings->beta1_power;
    worker->beta2_power = settings->beta2_power;
    worker->meetings = worker->status = worker->skipping = 0;
    worker->loss_sum = worker->rows_sum = worker->penalty = 0;
    run_ops(job, worker, worker->entry_ops, 0, 0);
    for (int64_t begin = job->begin, rows; begin < job->end && !worker->status; begin += rows) {
        rows = job->batch < job->end - begin ? job->batch : job->end - begin;
        worker->loss = worker->weight = worker->squares = worker->weight_squares = 0;
        worker->invalid = worker->skipping = 0;
        /* All groups run as many blocks, even empty ones, since they share the barriers. */
        int64_t share = (rows + job->groups - 1) / job->groups, first = worker->group * share;
        int64_t last = first + share < rows ? first + share : rows;
        for (int64_t row = first; row < first + share; row += job->block) {
            worker->position = begin + row;
            worker->batch_row = job->row_offset + row;
            worker->first_block = row == first;
            run_ops(job, worker, worker->block_ops, last - row, rows);
        }
        run_ops(job, worker, worker->closing_ops, 0, rows);
        worker->penalty += worker->weight_squares * worker->l2 * rows / 2;
    }
    worker->skipping = 0;
    run_ops(job, worker, worker->exit_ops, 0, 0);
    set_float_mode(mode);
}

int64_t fastmlp_run(uintptr_t address) {
    Job *job = (Job *)address;
    Team *team = job->team;
    const Worker *workers = job->workers, *leader = workers;
    if (job->threads > 1) {
        team->job = job;
        team->arrivals = team->finished = 0;
        for (int64_t index = 1; index < job->threads; index++)
            ((void (*)(void *))team->release)(((void **)team->locks)[index]);
    }
    work(job, 0);
    if (job->threads > 1) wait_until(team, &team->finished, job->threads - 1);

    unsigned mode = float_mode();
    job->status = leader->status;
    job->loss = job->weight = job->penalty = 0;
    for (int64_t index = 0; index < job->threads; index++) {
        job->loss += workers[index].loss;
        job->weight += workers[index].weight;
        job->penalty += workers[index].penalty;
        if (workers[index].invalid) job->status = INVALID;
    }
    if (leader->rows_sum > 0) { /* it trained */
        Settings *settings = job->settings;
        job->loss = leader->loss_sum;
        job->weight = leader->rows_sum;
        settings->steps = leader->steps;
        settings->beta1_power = leader->beta1_power;
        settings->beta2_power = leader->beta2_power;
        if (!job->status && !isfinite(job->penalty)) job->status = DIVERGED;
    }
    set_float_mode(mode);
    return job->status;
}

void fastmlp_serve(uintptr_t address, int64_t index) {
    Team *team = (Team *)address;
    int (*acquire)(void *, int) = (int (*)(void *, int))team->acquire;
    void *lock = ((void **)team->locks)[index];
    for (;;) {
        for (int64_t polls = 0; !acquire(lock, polls >= team->patience); polls++) pause_briefly();
        work(team->job, index);
        increment(&team->finished);
    }
}
