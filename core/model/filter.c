/* What all filters do alike to a block. */

#include <math.h>
#include <stdlib.h>

#include "core/model/compiled.h"
#include "core/model/learned.h"

filter_spill *filter_spill_new(const void *data, size_t size)
{
    filter_spill *spill = malloc(sizeof *spill + size);
    if (spill)
        memcpy(spill->data, data, spill->size = size);
    return spill;
}

void filter_refuse(filter_block *block, size_t k, const char *cause, bool from_past)
{
    if (block->refused >> k & 1)
        return;
    block->out[k].status = FILTERD_REFUSED_FORMULA;
    block->out[k].cause = cause;
    block->refused |= (seat_set)1 << k;
    block->restarts |= (seat_set)(from_past && !block->starts) << k;
}

bool filter_may_spend(filter_block *block, size_t k, double nanoseconds)
{
    if (!block->pace)
        return true;
    /* Each parameter that adapts has the work done once more. */
    block->spent += nanoseconds * (double)(1 + block->model->info.adapted);
    if (block->spent <= block->granted)
        return true;
    if (block->pace(block->pace_context, block->spent - block->granted)) {
        block->granted = block->spent + FILTER_SMALL_NS;
        return true;
    }
    block->puts_off = true;
    for (; k < block->count; k++) {
        if (!(block->refused >> k & 1))
            block->out[k].status = FILTERD_PUT_OFF;
        block->refused |= (seat_set)1 << k;
    }
    return false;
}

void filter_defer(filter_block *block, size_t k)
{
    block->deferred |= ~block->refused & (seat_set)1 << k;
    block->refused |= (seat_set)1 << k;
}

void filter_drop(filter_block *block, size_t k, size_t channel)
{
    size_t m = block->model->info.channels;
    if (block->y[k] == block->values[k])
        block->y[k] = memcpy(block->own_y + k * m, block->y[k], m * sizeof(double));
    block->y[k][channel] = NAN;
    block->complete = false;
}

gate_verdict filter_gate(filter_block *block, size_t k, size_t channel, double z2, double *strikes)
{
    const filterd_model *model = block->model;
    double sigmas = model->info.spec->gate.sigmas;
    double before = block->starts ? 0 : block->data[k][model->stream.strikes + channel];
    *strikes = isnan(block->y[k][channel]) ? before : 0;
    if (block->ungated || !(z2 > sigmas * sigmas))
        return GATE_PASS;
    const channel_habits *habits = (const channel_habits *)(block->data[k] + model->stream.habits);
    if (model->info.adapted && habits[channel].wild > HABITS_MOST_WILD)
        return GATE_PASS;
    if (before >= model->info.spec->gate.recover) {
        block->out[k].flags |= FILTERD_FLAG_SHIFT;
        return GATE_SHIFT;
    }
    *strikes = before + 1;
    filter_drop(block, k, channel);
    block->out[k].flags |= FILTERD_FLAG_OUTLIER;
    return GATE_DROP;
}

double filter_loglik(const filterd_model *model, size_t count, double log_det, double nis,
                     bool gated)
{
    double k = (double)count, sigmas = model->info.spec->gate.sigmas;
    double edge = sigmas * sigmas + 2 * (k - 1);
    if (gated && nis > edge)
        nis = edge + (k + 1) * log(nis / edge);
    return -0.5 * (k * log(2 * M_PI) + log_det + nis);
}

learned_view learned_view_of(const filter_block *block, size_t k)
{
    const filterd_model *model = block->model;
    const double *data = block->data[k];
    return (learned_view){
        .first = block->starts,
        .age = (double)block->age[k] / model->unit,
        .dt = block->dt[k],
        .t = block->out[k].t,
        .y = block->y[k],
        .last = data + model->path.last,
        .inputs = data,
        .features = data + model->path.features,
        .own = data + model->path.own,
        .reference = model->info.has_reference ? block->values[k] + model->info.channels : NULL,
        .block = block,
        .seat = k};
}
