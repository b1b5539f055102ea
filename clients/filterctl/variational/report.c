/* A comparison in words and in JSON. */
#include <math.h>

#include "clients/filterctl/variational/comparison.h"
#include "proto/text/json.h"

#define SIGNIFICANT 2 /* standard errors */

static const char *plural(size_t count)
{
    return count == 1 ? "" : "s";
}

static void describe_verdict(const variational_comparison *result, filterd_bytes *out)
{
    double lead = result->linear_loss - result->loss;
    if (lead == 0) {
        filterd_bytes_printf(out, "The linear model wins: networks add nothing here, so it is the "
                                  "one that this engine serves.\n");
        return;
    }
    filterd_bytes_printf(out, "The %s model wins by %.3f nats a tick (standard error %.3f)",
                         lead > 0 ? "variational" : "linear", fabs(lead), result->error);
    if (fabs(lead) < SIGNIFICANT * result->error)
        filterd_bytes_printf(out, ", which may be chance");
    filterd_bytes_printf(out, ".\n");
    if (lead < 0)
        filterd_bytes_printf(
            out, result->structural ? "`filterctl init` writes that model, for the exact engine.\n"
                                    : "`variational: {hidden: 0}` trains that model.\n");
}

void variational_comparison_text(const variational_comparison *result, filterd_bytes *out)
{
    if (!result->ticks) {
        filterd_bytes_printf(out, "No tick is held out, so there is no comparison with a linear "
                                  "model; run eval on another recording.\n");
        return;
    }
    const variational_shape *shape = &result->shape;
    filterd_bytes_printf(out,
                         "Held-out loss in nats a tick (lower is better), on %s%zu tick%s%s:\n",
                         result->tail ? "the last " : "", result->ticks, plural(result->ticks),
                         result->tail ? " of the training recording" : "");
    filterd_bytes_printf(out,
                         "  variational  %9.4f   %zu state%s, %zu hidden units, %s posterior\n",
                         result->loss, shape->states, plural(shape->states), shape->hidden,
                         variational_posterior_names[shape->posterior]);
    filterd_bytes_printf(out, "  its -ELBO    %9.4f   sampling error %.4f\n", result->bound.loss,
                         result->bound.error);
    filterd_bytes_printf(out, "  best linear  %9.4f   %zu state%s, %s\n", result->linear_loss,
                         result->linear_states, plural(result->linear_states),
                         result->structural ? "as `filterctl init` picks it" : "no networks");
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
                         result->ticks, result->tail ? "true" : "false", result->shape.states,
                         result->shape.hidden);
    member(out, "loglik", -result->loss);
    member(out, "elbo", -result->bound.loss);
    member(out, "elbo_se", result->bound.error);
    filterd_bytes_printf(out, ",\"linear\":{\"kind\":\"%s\",\"states\":%zu",
                         result->structural ? "init" : "learned", result->linear_states);
    member(out, "loglik", -result->linear_loss);
    filterd_json_raw(out, "}");
    member(out, "difference_se", result->error);
    filterd_bytes_printf(out, ",\"winner\":\"%s\"}",
                         result->loss < result->linear_loss ? "variational" : "linear");
}
