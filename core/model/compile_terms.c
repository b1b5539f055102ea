/* Compiles `tails` and `angles`, and checks what the formulas that read the state ask of the rest.
 */

#include <math.h>

#include "core/model/build.h"

static bool compile_tails(const model_build *build, filterd_text text, const char *what,
                          double least, formula *out)
{
    if (!text.text)
        return true;
    if (!names_compile(build, SCOPE_SCALE, text, what, out))
        return false;
    return observed_least(build, out) >= least ||
           filterd_fail(build->error, text.line,
                        "%s: `%s` must be a finite number of degrees of freedom, at least %g%s",
                        what, text.text, least, out->code ? " for every stream" : "");
}

static bool is_zero(const reference_system *sys, size_t at)
{
    return !sys->varies[at] && sys->value[at] == 0;
}

/* The state that a channel reads directly, as itself or its negative plus an offset, or NAMES_NONE.
 */
static size_t state_behind(const filterd_model *model, size_t channel)
{
    const reference_system *sys = &model->system;
    size_t row = sys->H + channel * sys->n, found = NAMES_NONE, count = 0;
    for (size_t i = 0; i < model->terms.count; i++)
        count += 2 * (model->terms.items[i].coefficient == sys->h0 + channel);
    for (size_t i = 0; i < sys->n; i++) {
        count += !is_zero(sys, row + i);
        found = fabs(sys->value[row + i]) == 1 ? i : found;
    }
    return count == 1 ? found : NAMES_NONE;
}

static bool compile_angles(const model_build *build, double *of_channels, double *of_states)
{
    const filterd_pairs *angles = &build->spec->angles;
    for (const filterd_pair *pair = angles->items; pair < angles->items + angles->count; pair++) {
        size_t channel = names_find_channel(&build->model->info, pair->name.text);
        formula period;
        if (channel == NAMES_NONE)
            return filterd_fail(build->error, pair->name.line,
                                "angles: `%s` is not a channel; the channels are %s",
                                pair->name.text, names_of_channels(build));
        if (!names_compile(build, SCOPE_SCALE, pair->value, "angles", &period))
            return false;
        if (period.code || !(period.value > 0) || isinf(period.value))
            return filterd_fail(build->error, pair->value.line,
                                "angles.%s is `%s`; it must be the period, one number above zero "
                                "for all streams, such as 360 or 2 * pi",
                                pair->name.text, pair->value.text);
        size_t state = state_behind(build->model, channel);
        of_channels[channel] = period.value;
        if (state != NAMES_NONE)
            of_states[state] = fmax(of_states[state], period.value);
    }
    return true;
}

uint64_t terms_states_read(const filterd_model *model, size_t first, size_t count)
{
    uint64_t states = 0;
    for (const model_term *term = model->terms.items;
         term < model->terms.items + model->terms.count; term++)
        for (size_t k = 0; term->coefficient - first < count && k < term->formula.slot_count; k++)
            if (term->formula.slots[k] - model->mean_slot < model->info.states)
                states |= UINT64_C(1) << (term->formula.slots[k] - model->mean_slot);
    return states;
}

static bool check_sizes(const model_build *build, int line)
{
    const filterd_model *model = build->model;
    const reference_system *sys = &model->system;
    size_t steps = 0;
    for (size_t i = 0; i < model->terms.count; i++)
        steps += model->terms.items[i].formula.program->count;
    if (steps > TERMS_MAX_STEPS)
        return filterd_fail(build->error, line,
                            "the formulas that read the state have %zu numbers, names and "
                            "operators in all; they may have %d",
                            steps, TERMS_MAX_STEPS);
    uint64_t moving = terms_states_read(model, sys->G, sys->h0 - sys->G);
    uint64_t reading = terms_states_read(model, sys->R, sys->channels * sys->channels);
    return (__builtin_popcountll(moving) <= TERMS_MAX_NOISE_STATES &&
            __builtin_popcountll(reading) <= TERMS_MAX_NOISE_STATES) ||
           filterd_fail(build->error, line,
                        "the state's noise, and that of `samples`, may each read %d states",
                        TERMS_MAX_NOISE_STATES);
}

static bool check_prior(const model_build *build)
{
    const filterd_model *model = build->model;
    const reference_system *sys = &model->system;
    const filterd_spec *spec = build->spec;
    if (spec->prior.kind == FILTERD_PRIOR_STATIONARY &&
        terms_states_read(model, sys->c, sys->h0 - sys->c))
        return filterd_fail(build->error, spec->prior.line,
                            "the stationary law of a non-linear motion is not known; give the "
                            "prior's mean and cov");
    uint64_t read = terms_states_read(model, 0, sys->size);
    for (size_t i = 0; i < sys->states; i++)
        if (read >> i & 1 && sys->value[sys->prior_cov + i * sys->states + i] == INFINITY)
            return filterd_fail(
                build->error, spec->prior.line,
                "`%s` enters the model non-linearly, so its prior cannot be diffuse; "
                "give it a mean and a variance. In {mean: [...], cov: {diag: [...]}}, "
                "`inf` keeps another state diffuse",
                spec->state.items[i].text);
    return true;
}

bool terms_compile(const model_build *build)
{
    const filterd_spec *spec = build->spec;
    filterd_model *model = build->model;
    model_terms *terms = &model->terms;
    double *of_channels = arena_alloc(model->pool, model->info.channels, sizeof(double));
    double *of_states = arena_alloc(model->pool, model->info.states, sizeof(double));
    filterd_text moves = spec->steps.line ? spec->steps.tails : spec->signal.tails;
    model->info.channel_periods = of_channels;
    model->info.state_periods = of_states;
    model->info.nonlinear = terms->count > 0;
    model->info.heavy_tails = moves.text || spec->samples.tails.text;
    model->info.exact = model->info.has_reference && !model->info.nonlinear &&
                        !model->info.heavy_tails && !spec->angles.count;
    if (spec->angles.count && !spec->samples.line)
        return filterd_fail(build->error, spec->angles.line, "`angles` goes with `samples`");
    if (!model->info.has_reference || model->info.exact)
        return true;
    if (spec->path.line)
        return filterd_fail(build->error, spec->path.line,
                            "`path` needs a linear `signal` with no `tails`; otherwise read the "
                            "channels by `samples`, with each one's level as a state");
    return compile_tails(build, moves, spec->steps.line ? "steps.tails" : "signal.tails",
                         TERMS_LEAST_MOVE_TAILS, &terms->move_tails) &&
           compile_tails(build, spec->samples.tails, "samples.tails", TERMS_LEAST_READ_TAILS,
                         &terms->read_tails) &&
           compile_angles(build, of_channels, of_states) &&
           check_sizes(build, spec->samples.line) && check_prior(build);
}
