#include "core/variational/objective.h"

#include <stdlib.h>

#include "core/variational/real_taped.h"

#include "core/base/memory.h"
#include "core/variational/elbo.h"
#include "core/variational/series.h"

struct objective {
    context c;
    size_t recorded; /* the length that is on the tape */
    tape_node loss;
    elbo_step steps[];
};

objective *objective_new(const variational_model *model, size_t longest)
{
    size_t d = model->shape.states, m = model->shape.channels;
    objective *goal = memory_new(1, sizeof *goal + longest * sizeof(elbo_step));
    tape_node input = TAPE_ZERO;
    for (elbo_step *step = goal->steps; step < goal->steps + longest; step++) {
        step->y.gap = ++input;
        for (size_t k = 0; k < m; k++) {
            step->y.value[k] = ++input;
            step->y.known[k] = ++input;
        }
        for (size_t i = 0; i < d; i++)
            step->draw[i] = ++input;
    }
    goal->c = (context){model, d, m, tape_new(model->count, input)};
    return goal;
}

void objective_free(objective *goal)
{
    tape_free(goal->c.tape);
    free(goal);
}

static void set_input(objective *goal, tape_node node, size_t window, double value)
{
    tape_values(goal->c.tape, node)[window] = (float)value;
}

void objective_set_window(objective *goal, size_t window, const variational_recording *series,
                          size_t first, size_t length, double dropout, rng *random)
{
    size_t run = variational_series_run(series, first, length), m = series->channels;
    for (size_t t = 0; t < length; t++) {
        const elbo_step *step = &goal->steps[t];
        set_input(goal, step->y.gap, window, t && t < run ? series->gaps[first + t] : 1);
        for (size_t k = 0; k < m; k++) {
            double value = t < run ? series->values[(first + t) * m + k] : NAN;
            bool known = !isnan(value) && (dropout == 0 || rng_uniform(random) > dropout);
            set_input(goal, step->y.value[k], window, known ? value : 0);
            set_input(goal, step->y.known[k], window, known);
        }
        for (size_t i = 0; i < states(&goal->c); i++)
            set_input(goal, step->draw[i], window, rng_normal(random));
    }
}

double objective_evaluate(objective *goal, size_t length, double *gradient)
{
    if (length != goal->recorded) {
        tape_clear(goal->c.tape);
        goal->loss = elbo_loss(&goal->c, length, goal->steps);
        goal->recorded = length;
    }
    return tape_run(goal->c.tape, goal->c.model->weights, goal->loss, gradient);
}
