/* A comparison in words and in JSON. */
#include <math.h>

#include "clients/filterctl/variational/comparison.h"
#include "proto/text/json.h"

#define SIGNIFICANT 2 /* standard errors */

static const struct {
    const char *key, *title, *advice;
} rivals[RIVALS] = {
    {"learned", "linear, learned",
     "`variational: {hidden: 0}`, with the default posterior, trains it."},
    {"init", "linear, by init", "`filterctl init` writes it, for the exact engine."},
};

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

static void describe_verdict(const variational_comparison *result, filterd_bytes *out)
{
    double lead = result->linear[result->best].loss - result->loss;
    double error = result->linear[result->best].error;
    if (lead == 0) {
        filterd_bytes_printf(out, "The linear model wins: networks add nothing here, so it is the "
                                  "one that this engine serves.\n");
        return;
    }
    filterd_bytes_printf(out, "The %s model wins by %.3f nats a tick (standard error %.3f)",
                         lead > 0 ? "variational" : "linear", fabs(lead), error);
    if (fabs(lead) < SIGNIFICANT * error)
        filterd_bytes_printf(out, ", which may be chance");
    filterd_bytes_printf(out, ".\n");
    if (lead < 0)
        filterd_bytes_printf(out, "%s\n", rivals[result->best].advice);
}

void variational_comparison_text(const variational_comparison *result, filterd_bytes *out)
{
    if (!result->ticks) {
        filterd_bytes_printf(out, "No tick is held out, so there is no comparison with a linear "
                                  "model; run eval on another recording.\n");
        return;
    }
    const variational_shape *shape = &result->shape;
    bool all_tail = result->tail == result->ticks;
    filterd_bytes_printf(out, "Held-out loss in nats a tick (lower is better), on %s%zu tick%s%s",
                         all_tail ? "the last " : "", result->ticks, plural(result->ticks),
                         all_tail ? " of the training recording" : "");
    if (result->tail && !all_tail)
        filterd_bytes_printf(out, ", the first %zu of which end the training recording",
                             result->tail);
    filterd_bytes_printf(out, ":\n");
    filterd_bytes_printf(out,
                         "  variational     %9.4f   %zu state%s, %zu hidden units, %s posterior\n",
                         result->loss, shape->states, plural(shape->states), shape->hidden,
                         variational_posterior_names[shape->posterior]);
    filterd_bytes_printf(out, "  its -ELBO       %9.4f   sampling error %.4f\n", result->bound.loss,
                         result->bound.error);
    for (size_t r = 0; r < RIVALS; r++)
        if (result->linear[r].states)
            filterd_bytes_printf(out, "  %-15s %9.4f   %zu state%s\n", rivals[r].title,
                                 result->linear[r].loss, result->linear[r].states,
                                 plural(result->linear[r].states));
    describe_verdict(result, out);
}

static void member(filterd_bytes *out, const char *name, double value)
{
    filterd_bytes_printf(out, ",\"%s\":", name);
    filterd_json_number(out, value);
}

void variational_comparison_json(const variational_comparison *result, filterd_bytes *out)
{
    if (!result->ticks) {
        filterd_json_raw(out, "null");
        return;
    }
    filterd_bytes_printf(out, "{\"ticks\":%zu,\"training_tail\":%s,\"states\":%zu,\"hidden\":%zu",
                         result->ticks, result->tail == result->ticks ? "true" : "false",
                         result->shape.states, result->shape.hidden);
    member(out, "loglik", -result->loss);
    member(out, "elbo", -result->bound.loss);
    member(out, "elbo_se", result->bound.error);
    filterd_bytes_printf(out, ",\"linear\":{\"best\":\"%s\"", rivals[result->best].key);
    for (size_t r = 0; r < RIVALS; r++) {
        if (!result->linear[r].states)
            continue;
        filterd_bytes_printf(out, ",\"%s\":{\"states\":%zu", rivals[r].key,
                             result->linear[r].states);
        member(out, "loglik", -result->linear[r].loss);
        member(out, "difference_se", result->linear[r].error);
        filterd_json_raw(out, "}");
    }
    filterd_bytes_printf(out, "},\"winner\":\"%s\"}",
                         result->loss < result->linear[result->best].loss ? "variational"
                                                                          : "linear");
}
