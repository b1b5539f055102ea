#include "core/variational/trial.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/base/progress.h"
#include "core/learn/adam.h"
#include "core/variational/objective.h"
#include "core/variational/score.h"
#include "core/variational/series.h"
#include "core/variational/start.h"

/* The decay acts on what hidden units add, which pulls the model towards a linear one. */
#define WEIGHT_DECAY 0.1
#define WARMUP 50      /* steps, while Adam's second moment settles */
#define AVERAGING 0.02 /* what is scored is a running mean of the weights, which is less noisy */
#define CHECKS 20      /* of the held-out score, in a whole run */
#define PATIENCE 6     /* checks in a row that are clearly worse than the best end a run */
#define CLEARLY 0.02   /* nats a tick */
#define TICK_CAP 20.0  /* nats a channel; see variational_capped_loss */

/* A recurrent posterior copes only with what it has seen, so one window of each batch has holes. */
#define DROPOUT 0.4

typedef struct {
    const trial_data *data;
    variational_model *model, *average;
    objective *goal;
    adam *optimiser;
    double *gradient;
    size_t *starts, start_count; /* where a window may begin */
    size_t window;
    rng random;
} trainer;

/* A window lies within a sequence, or starts one that is shorter than it. */
static void find_starts(trainer *run)
{
    const variational_recording *series = &run->data->series;
    run->starts = memory_new(series->count, sizeof *run->starts);
    for (size_t first = 0, count; first < series->count; first += count) {
        count = variational_series_run(series, first, SIZE_MAX);
        size_t used = count < run->data->window ? count : run->data->window;
        run->window = used > run->window ? used : run->window;
        for (size_t t = 0; t + used <= count; t++)
            run->starts[run->start_count++] = first + t;
    }
}

static adam *new_optimiser(const variational_model *model, const trial_plan *plan)
{
    adam_settings settings = {.rate = plan->rate,
                              .beta1 = 0.9,
                              .beta2 = 0.99,
                              .clip = 1,
                              .warmup = plan->steps > WARMUP ? WARMUP : 0,
                              .steps = plan->steps};
    adam *optimiser = adam_new(model->count, &settings);
    for (variational_net_kind kind = 0; kind <= VARIATIONAL_NOISE; kind++) {
        const variational_net *net = &model->nets[kind];
        size_t terms = variational_terms(net),
               spared = kind == VARIATIONAL_NOISE ? 0 : 1 + net->inputs;
        for (size_t o = 0; o < net->outputs; o++)
            adam_decay(optimiser, net->w2 + o * terms + spared, terms - spared, WEIGHT_DECAY);
    }
    return optimiser;
}

static void descend(trainer *run, size_t step)
{
    variational_model *model = run->model;
    bool recurrent = model->shape.posterior == VARIATIONAL_RECURRENT;
    /* Only a window's last step trains the recurrent marginal, so windows end anywhere. */
    size_t length = recurrent ? 1 + rng_below(&run->random, run->window) : run->window;
    for (size_t window = 0; window < OBJECTIVE_BATCH; window++)
        objective_set_window(run->goal, window, &run->data->series,
                             run->starts[rng_below(&run->random, run->start_count)], length,
                             recurrent && window == 0 ? DROPOUT : 0, &run->random);
    objective_evaluate(run->goal, length, run->gradient);
    for (size_t w = 0; w < model->count; w++)
        run->gradient[w] /= (double)(OBJECTIVE_BATCH * run->window);
    adam_step(run->optimiser, model->weights, run->gradient);

    double share = fmax(AVERAGING, 1 / (double)step);
    for (size_t w = 0; w < model->count; w++)
        run->average->weights[w] += share * (model->weights[w] - run->average->weights[w]);
}

static void optimise(trainer *run, const trial_plan *plan, trial_result *best)
{
    const trial_data *data = run->data;
    size_t worse = 0, step = 0;
    for (size_t check = 1; check <= CHECKS && worse < PATIENCE; check++) {
        while (step < plan->steps * check / CHECKS)
            descend(run, ++step);
        double loss = variational_capped_loss(run->average, &data->held_out, data->lead_in,
                                              TICK_CAP * (double)plan->shape.channels);
        worse = loss > best->loss + CLEARLY ? worse + 1 : 0;
        if (!(loss > best->loss)) {
            memcpy(best->model->weights, run->average->weights, run->model->count * sizeof(double));
            best->loss = loss;
            best->best_step = step;
        }
        if (step < plan->steps && worse < PATIENCE)
            PROGRESS("%s, %d%%, loss %.4g", plan->stage, progress_percent(step, plan->steps), loss);
    }
    best->steps = step;
}

trial_result trial_run(const trial_data *data, const trial_plan *plan)
{
    trainer run = {.data = data,
                   .model = variational_model_new(&plan->shape, &data->units),
                   .random = rng_new(data->seed, plan->shape.states)};
    variational_start(run.model, &data->series, data->steps, &run.random);
    find_starts(&run);
    run.average = variational_model_copy(run.model);
    run.goal = objective_new(run.model, run.window);
    run.optimiser = new_optimiser(run.model, plan);
    run.gradient = memory_new(run.model->count, sizeof *run.gradient);

    trial_result best = {.model = variational_model_copy(run.model), .loss = NAN};
    optimise(&run, plan, &best);

    free(run.gradient);
    adam_free(run.optimiser);
    objective_free(run.goal);
    free(run.average);
    free(run.starts);
    free(run.model);
    return best;
}
