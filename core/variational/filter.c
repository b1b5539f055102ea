#include "core/variational/state.h"

#include "core/base/memory.h"

#ifdef __SANITIZE_ADDRESS__
#define FLATTEN /* with the sanitizer's checks, the inlined step takes long to compile */
#else
#define FLATTEN __attribute__((flatten))
#endif

#define SURPRISE 4.0      /* deviations: a reading further out is trusted less, as 1 / z^2 */
#define SHIFT_RUN 2       /* this many surprises in a row, on one side, are a real shift */
#define READING_LIMIT 1e6 /* standardised readings are clipped here, so that squares stay exact */
#define STATE_LIMIT 1e9   /* a state beyond it has diverged */
#define LONGEST_MEMORY 32 /* steps of a gap that the recurrent posterior is walked through */

variational_filter *variational_filter_new(const variational_model *model)
{
    variational_filter *filter = memory_new(1, sizeof *filter + model->count * sizeof(float));
    filter->model = model;
    filter->kernels = CPU_SELECT(variational_kernels, cpu_best());
    for (size_t w = 0; w < model->count; w++)
        filter->narrow[w] = (float)model->weights[w];
    context c = state_context(filter);
    law x;
    expectation next;
    prior(&c, &x);
    expect(&c, &x, &next);
    for (size_t k = 0; k < channels(&c); k++) {
        double signal = spread(&c, &next, k) - next.noise[k];
        filter->signal[k] = signal > next.noise[k] ? signal : 0;
    }
    return filter;
}

size_t variational_state_size(const variational_model *model)
{
    bool recurrent = model->shape.posterior == VARIATIONAL_RECURRENT;
    return state_tail(&(context){.states = model->shape.states}) +
           (recurrent ? VARIATIONAL_MEMORY : model->shape.channels);
}

bool variational_state_started(const double *state)
{
    return state[STATE_STARTED] != 0;
}

static bool sound(const context *c, const law *x)
{
    size_t d = states(c);
    double size = dot(c, d, x->mean, 1, x->mean, 1) + dot(c, d * d, x->root, 1, x->root, 1);
    return size < STATE_LIMIT * STATE_LIMIT;
}

/* The law of x after the steps. False if that is just the prior. */
static bool carry(const context *c, const double *state, variational_steps steps, law *x)
{
    bool linked = variational_state_started(state) && steps.count > 0;
    state_law(c, state, x);
    for (size_t i = 0; linked && i < steps.count; i++) {
        predict(c, steps.gap, x, NULL);
        linked = sound(c, x);
    }
    if (!linked)
        prior(c, x);
    return linked;
}

static void report_state(const context *c, const law *x, double *mean, double *cov)
{
    size_t d = states(c);
    memcpy(mean, x->mean, d * sizeof *mean);
    for (size_t i = 0; i < d; i++)
        for (size_t j = 0; j <= i; j++)
            cov[i * d + j] = cov[j * d + i] = dot(c, d, x->root + i * d, 1, x->root + j * d, 1);
}

static void report_channels(const context *c, const linear_fit *fit, const double *diagonal,
                            double *mean, double *cov)
{
    size_t d = states(c), m = channels(c);
    const variational_units *units = &c->model->units;
    for (size_t k = 0; k < m; k++) {
        mean[k] = units->centre[k] + units->scale[k] * fit->centre[k];
        for (size_t l = 0; l <= k; l++) {
            double shared = dot(c, d, fit->slope + k * d, 1, fit->slope + l * d, 1);
            cov[k * m + l] = cov[l * m + k] =
                (shared + (k == l ? diagonal[k] : 0)) * units->scale[k] * units->scale[l];
        }
    }
}

void variational_report(const context *c, const law *x, const variational_result *out)
{
    if (out->mean)
        report_state(c, x, out->mean, out->cov);
    if (out->denoised_mean) {
        double points[MAX_POINTS * MAX_D];
        linear_fit fit;
        sigma_points(c, x, points);
        denoise(c, points, &fit);
        report_channels(c, &fit, fit.rest, out->denoised_mean, out->denoised_cov);
    }
}

/* The reading against its prediction N(centre, Z Z' + diag noise), through Woodbury's identity. */
static void report_surprise(const context *c, const expectation *next, const observation *y,
                            const double *raw, const variational_result *out)
{
    size_t m = channels(c), read = 0;
    const variational_units *units = &c->model->units;
    double error[MAX_M], precision[MAX_M], pull[MAX_M * MAX_D], u[MAX_D], nis = 0, cost = 0;
    for (size_t k = 0; k < m; k++) {
        error[k] = y->value[k] - next->fit.centre[k];
        precision[k] = y->known[k] / next->noise[k];
        if (y->known[k] == 0)
            continue;
        read++;
        nis += precision[k] * error[k] * error[k];
        cost += LOG_TWO_PI + 2 * log(sqrt(next->noise[k]) * units->scale[k]);
        if (out->innovation)
            out->innovation[k] = raw[k] - units->centre[k] - units->scale[k] * next->fit.centre[k];
    }
    if (!read)
        return;
    information seen;
    inform(c, m, next->fit.slope, precision, pull, &seen);
    weigh(c, &seen, m, pull, error, u);
    *out->nis = fmax(nis - dot(c, states(c), u, 1, u, 1), 0);
    *out->loglik = -0.5 * (*out->nis + cost) - seen.log_det;
}

/* Adds `times` the prior's covariance to that of x. */
static void widen(const context *c, double times, law *x)
{
    size_t d = states(c);
    double cov[MAX_D * MAX_D];
    law start;
    prior(c, &start);
    for (size_t i = 0; i < d; i++)
        for (size_t j = 0; j < d; j++)
            cov[i * d + j] = dot(c, d, x->root + i * d, 1, x->root + j * d, 1) +
                             times * dot(c, d, start.root + i * d, 1, start.root + j * d, 1);
    cholesky(c, cov, LEAST_PIVOT);
    memcpy(x->root, cov, d * d * sizeof *cov);
}

/* Discounts a lone surprise, and opens the state to a run of them. False if that cut its tie to the
 * past. */
static bool correct_robustly(const context *c, const double *signal, const observation *y,
                             double *runs, expectation *next, law *x)
{
    double trust[MAX_M], widening = 0;
    for (size_t k = 0; k < channels(c); k++) {
        trust[k] = y->known[k];
        if (y->known[k] == 0)
            continue;
        double error = y->value[k] - next->fit.centre[k], side = error > 0 ? 1 : -1;
        double excess = error * error / (SURPRISE * SURPRISE * spread(c, next, k));
        if (excess <= 1) {
            runs[k] = 0;
            continue;
        }
        if (fabs(runs[k]) < SHIFT_RUN) /* once a shift is accepted, either side continues it */
            runs[k] = side * (fmax(side * runs[k], 0) + 1);
        if (fabs(runs[k]) == SHIFT_RUN && signal[k] > 0)
            widening = fmax(widening, error * error / signal[k]);
        else
            trust[k] = 1 / excess;
    }
    if (widening > 0) {
        widen(c, widening, x);
        expect(c, x, next);
    }
    correct(c, next, y, trust, x);
    return widening == 0;
}

static void correct_recurrently(const context *c, variational_steps steps, const observation *y,
                                double *memory, law *x)
{
    if (steps.count > LONGEST_MEMORY) {
        memset(memory, 0, VARIATIONAL_MEMORY * sizeof *memory);
    } else if (steps.count > 1) {
        observation nothing = {.gap = steps.gap};
        for (size_t i = 1; i < steps.count; i++)
            remember(c, &nothing, memory);
    }
    remember(c, y, memory);
    recurrent_marginal(c, memory, x);
}

static void standardise(const context *c, const double *raw, observation *y)
{
    const variational_units *units = &c->model->units;
    for (size_t k = 0; k < channels(c); k++) {
        double value = isnan(raw[k]) ? 0 : (raw[k] - units->centre[k]) / units->scale[k];
        y->known[k] = !isnan(raw[k]);
        y->value[k] = fabs(value) < READING_LIMIT ? value : copysign(READING_LIMIT, value);
    }
}

static void step(const variational_filter *filter, size_t d, double *state, double gap,
                 const double *y, const variational_result *out)
{
    context c = state_context(filter);
    c.states = d;
    double *tail = state + state_tail(&c);
    gap /= c.model->units.gap;
    variational_steps steps = variational_split(gap);
    law x;
    bool linked = carry(&c, state, steps, &x);
    if (!linked) {
        memset(state, 0, variational_state_size(c.model) * sizeof *state);
        steps = (variational_steps){0, 1};
    }

    observation reading;
    expectation next;
    reading.gap = steps.gap;
    standardise(&c, y, &reading);
    expect(&c, &x, &next);
    if (out->loglik)
        report_surprise(&c, &next, &reading, y, out);
    if (c.model->shape.posterior == VARIATIONAL_RECURRENT)
        correct_recurrently(&c, steps, &reading, tail, &x);
    else if (!correct_robustly(&c, filter->signal, &reading, tail, &next, &x))
        linked = false;
    if (!sound(&c, &x)) {
        prior(&c, &x);
        linked = false;
    }

    state[STATE_GAP] = linked ? gap : INFINITY;
    memcpy(state + STATE_MEAN, x.mean, d * sizeof *state);
    memcpy(state + STATE_MEAN + d, x.root, d * d * sizeof *state);
    state[STATE_STARTED] = 1;
    variational_report(&c, &x, out);
}

/* Flattened, so that the commonest sizes each get code with loops of known length. */
FLATTEN void variational_filter_step(const variational_filter *filter, double *state, double gap,
                                     const double *y, const variational_result *out)
{
    size_t d = filter->model->shape.states;
    if (d == 2)
        step(filter, 2, state, gap, y, out);
    else if (d == 3)
        step(filter, 3, state, gap, y, out);
    else
        step(filter, d, state, gap, y, out);
}

void variational_filter_forecast(const variational_filter *filter, const double *state,
                                 double ahead, double *mean, double *cov, double *y_mean,
                                 double *y_cov)
{
    context c = state_context(filter);
    law x;
    expectation next;
    if (ahead == 0 && variational_state_started(state))
        state_law(&c, state, &x);
    else
        carry(&c, state, variational_split(ahead / c.model->units.gap), &x);
    expect(&c, &x, &next);
    report_state(&c, &x, mean, cov);
    report_channels(&c, &next.fit, next.noise, y_mean, y_cov);
}
