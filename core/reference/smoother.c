/* The two-filter smoother. Going back, it keeps what the later ticks say of the state as at most n
 * readings of it, and conditions each tick's filtered law on those. Neither a transition nor a
 * predicted covariance is ever inverted, so noise may be zero and starts diffuse. */

#include <math.h>

#include "core/linalg/packed.h"
#include "core/reference/work.h"

/* A fall of more bits than this leaves a variance below the range of doubles. */
#define DEEPEST_LOSS 2400

/* What is noted of a tick. */
typedef struct {
    double dt;
    long bits;         /* that filtering it took */
    size_t spill_size; /* with its head; 0 if there is none */
    double words[];    /* the law, y, widened, the spill, the coefficients that vary */
} note;

/* Where a note's parts lie. */
typedef struct {
    const double *law, *y, *widened, *varying;
    const filter_spill *spill;
} note_parts;

void smoother_note(void *scratch, const filter_block *block, filterd_bytes *notes)
{
    reference_work *work = scratch;
    const reference_lanes *lanes = work->lanes;
    const reference_system *sys = work->sys;
    size_t n = sys->n;
    if (!block->careful) {
        lanes_read(lanes, lanes->coefficients, 0, sys->prior_mean, work->coefficients);
        memset(work->widened, 0, n * sizeof *work->widened);
        for (size_t j = 0; j < sys->channels; j++)
            work->y[j] = lanes->y[j * FILTER_BLOCK];
    }
    note head = {block->dt[0], block->careful ? work->numbers.bits : WIDE_HARDWARE,
                 block->spill ? sizeof *block->spill + block->spill->size : 0};
    filterd_bytes_append(notes, &head, sizeof head);
    filterd_bytes_append(notes, block->data[0] + work->model->stream.law,
                         system_law_size(n) * sizeof(double));
    filterd_bytes_append(notes, work->y, sys->channels * sizeof(double));
    filterd_bytes_append(notes, work->widened, n * sizeof(double));
    filterd_bytes_append(notes, block->spill, head.spill_size);
    for (size_t i = 0; i < sys->prior_mean; i++)
        if (sys->varies[i])
            filterd_bytes_append(notes, work->coefficients + i, sizeof(double));
}

static note_parts parts_of(const reference_system *sys, const note *noted)
{
    const double *y = noted->words + system_law_size(sys->n), *widened = y + sys->channels;
    const double *spill = widened + sys->n;
    return (note_parts){noted->words, y, widened, spill + noted->spill_size / sizeof(double),
                        noted->spill_size ? (const filter_spill *)spill : NULL};
}

/* What a tick and those after it say of the state at the tick before, from what those after it say
 * of its own. */
static readings try_step_back(reference_work *work, note_parts tick, const readings *later,
                              wide_pool *pool)
{
    const reference_system *sys = work->sys;
    size_t n = sys->n;
    readings own, future = readings_copy(pool, later);
    readings_of_tick(&own, pool, sys, work->coefficients, tick.y);
    /* With `path`, a channel that was read starts again from 0. */
    for (size_t i = sys->states; i < n; i++)
        for (size_t k = 0; !isnan(tick.y[i - sys->states]) && k < future.count; k++)
            wide_set_double(readings_row(&future, k) + i, 0);
    double *variances = wide_bytes(pool, n * sizeof *variances);
    for (size_t j = 0; j < n; j++)
        for (size_t i = 0; i <= j; i++) {
            double u = i == j ? 1 : tick.law[n + packed_at(i, j)];
            variances[i] += u * tick.law[n + packed_at(j, j)] * u;
        }
    readings all = readings_merge(&own, &future, variances);

    wide_step step = *stepper_wide(&work->stepper, pool->bits);
    wide *Q = wide_new(pool, n * n);
    wide_set(n * n, Q, step.Q);
    for (size_t i = 0; i < n; i++)
        wide_add(Q + i * n + i, Q + i * n + i, wide_constants(pool, 1, tick.widened + i));
    step.Q = Q;
    return readings_before(&all, &step);
}

static readings step_back(reference_work *work, const note *noted, const readings *later,
                          wide_pool *pool)
{
    const reference_system *sys = work->sys;
    note_parts tick = parts_of(sys, noted);
    for (size_t i = 0; i < sys->prior_mean; i++)
        if (sys->varies[i])
            work->coefficients[i] = *tick.varying++;
    stepper_find(&work->stepper, work->coefficients, noted->dt);
    for (long bits = noted->bits;;) {
        wide_pool_reset(pool, bits);
        readings earlier = try_step_back(work, tick, later, pool);
        bits = wide_min(wide_bits_for(earlier.loss, bits), WIDE_MAX_BITS);
        if (bits == pool->bits)
            return earlier;
    }
}

/* Sets the work's law to the tick's filtered one, given the later ticks. */
static void condition(reference_work *work, const note *noted, const readings *later)
{
    size_t n = work->sys->n;
    note_parts tick = parts_of(work->sys, noted);
    wide_pool *pool = &work->numbers;
    wide_law *law = &work->law;
    long bits = wide_max(later->pool->bits, wide_law_bits(0, tick.spill));
    long deepest = wide_min(bits + DEEPEST_LOSS, WIDE_MAX_BITS / 2);
    do {
        wide_pool_reset(pool, bits);
        if (tick.spill)
            wide_law_load(law, pool, n, tick.spill);
        else
            *law = wide_law_of(pool, n, tick.law, 0, NULL);
        readings future = readings_copy(pool, later);
        for (size_t i = 0; i < future.count; i++) {
            const wide *h = readings_row(&future, i);
            wide_law_observe(law, h, h + n, future.r + i, wide_exponent(future.r + i));
        }
        wide_law_settle(law);
        bits =
            wide_bits_for(bits == WIDE_HARDWARE ? law->loss : wide_min(law->loss, deepest), bits);
        bits = wide_min(bits, WIDE_MAX_BITS);
    } while (bits != pool->bits);
}

void smoother_run(void *scratch, const filter_run *run)
{
    reference_work *work = scratch;
    const filterd_engine_layout *at = &work->model->info.layout.engine[FILTERD_REFERENCE];
    wide_pool pools[2] = {{.bits = WIDE_HARDWARE}, {.bits = WIDE_HARDWARE}};
    readings later = {.pool = pools, .n = work->sys->n};
    for (size_t i = run->count; i-- > 0;) {
        const note *noted = run->notes[i];
        filterd_estimate *out = &run->estimates[i];
        if (i + 1 < run->count)
            later =
                step_back(work, run->notes[i + 1], &later, later.pool == pools ? pools + 1 : pools);
        condition(work, noted, &later);
        /* Where later ticks say nothing, the filtered law stays to its last bit. */
        if (later.count) {
            bool unknown = wide_law_report(&work->law, at->states, out->values + at->mean,
                                           out->values + at->cov);
            out->flags &= unknown ? UINT32_MAX : ~(uint32_t)FILTERD_FLAG_DIFFUSE;
        }
        run->smoothed(run->context, i, noted->spill_size != 0);
    }
    wide_pool_free(&pools[0]);
    wide_pool_free(&pools[1]);
}
