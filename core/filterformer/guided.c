#include "core/filterformer/guided.h"

#include <math.h>
#include <string.h>

#include "core/linalg/lane.h"

#define LAGS 4            /* ticks whose innovations and coefficients are kept */
#define LARGEST_TERM 6.0F /* of a fading sum, in deviations, so that an outlier soon fades */
#define MOST_CORRELATED 8 /* with more states, their correlations would outnumber all else */
#define DEPENDENT 1e-12   /* a state with this share of its variance left depends on those before */
#define NEGLIGIBLE 1e-15F /* adding and taking this off keeps a fading sum from denormals */

/* Each part is kept in a stream's state as it stands in the row, and the two halves of the inputs
 * lie before and after the window's. The mean is linear in the first half. */
typedef struct {
    float recent[LAGS], sums[FF_SCALES];
} history;

/* In floats. The first half:
 *     each channel's history of innovations;
 *     for each frozen coefficient and channel, the history of their product;
 *     the guide's mean, which is not kept.
 * The second:
 *     each channel's fading sums of squared innovations, less 1;
 *     each coefficient's history;
 *     the logarithms of the factor's diagonal, now and a tick ago;
 *     the factor's other entries over their row's length, which are not kept. */
typedef struct {
    size_t products, first_kept, first;
    size_t coefficients, diagonal, second_kept, second;
} input_layout;

#define HISTORY (sizeof(history) / sizeof(float))

static input_layout lay_out(const ff_guide *guide)
{
    size_t n = guide->states, m = guide->channels, count = guide->coefficient_count;
    input_layout at = {.products = m * HISTORY, .coefficients = m * FF_SCALES};
    at.first_kept = at.products + (guide->frozen ? count * m * HISTORY : 0);
    at.first = at.first_kept + n;
    at.diagonal = at.coefficients + count * HISTORY;
    at.second_kept = at.diagonal + 2 * n;
    at.second = at.second_kept + (n <= MOST_CORRELATED ? n * (n - 1) / 2 : 0);
    return at;
}

void ff_guided_plan(ff_encoder *e)
{
    input_layout at = lay_out(e->guide);
    size_t window = e->inputs;
    const float *gain = e->gain;
    e->window_at = at.first;
    e->inputs += at.first + at.second;
    /* Raw moves may have heavy tails, so the mean follows them only where the guide cannot serve.
     */
    e->linear = at.first + (e->guide->gets_lost ? e->linear : 0);
    bool alone = e->guide->alone; /* so only the guide has a state */
    e->guide_at = alone ? 0 : e->state_bytes;
    e->state_bytes = e->guide_at + e->guide->state_bytes +
                     (alone ? 0 : (at.first_kept + at.second_kept) * sizeof(float));

    e->gain = arena_alloc(e->pool, nn_padded(e->inputs), sizeof(float));
    memcpy(e->gain + at.first, gain, window * sizeof(float));
    for (size_t j = 0; !e->guide->frozen && j < e->guide->channels * LAGS; j++)
        e->gain[j / LAGS * HISTORY + j % LAGS] = 1;
}

bool ff_factorise(size_t n, const double *cov, double *L)
{
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j <= i; j++) {
            double sum = cov[i * n + j];
            for (size_t k = 0; k < j; k++)
                sum -= L[i * n + k] * L[j * n + k];
            if (!isfinite(sum))
                return false;
            L[j * n + i] = 0;
            if (j < i)
                L[i * n + j] = L[j * n + j] > 0 ? sum / L[j * n + j] : 0;
            else
                L[i * n + i] = sum > DEPENDENT * cov[i * n + i] ? sqrt(sum) : 0;
        }
    return true;
}

void ff_whiten(size_t n, const double *L, double *x, size_t stride)
{
    for (size_t i = 0; i < n; i++) {
        for (size_t k = 0; k < i; k++)
            x[i * stride] -= L[i * n + k] * x[k * stride];
        x[i * stride] = L[i * n + i] > 0 ? x[i * stride] / L[i * n + i] : 0;
    }
}

static inline void fade(float *restrict sums, const float *restrict decay, float term)
{
    for (size_t i = 0; i < FF_SCALES; i++)
        sums[i] = ((sums[i] * decay[i] + NEGLIGIBLE) - NEGLIGIBLE) + term;
}

static inline float clipped(float x)
{
    return x > LARGEST_TERM ? LARGEST_TERM : x < -LARGEST_TERM ? -LARGEST_TERM : x;
}

static inline void remember(history *h, const float *decay, float value, float term)
{
    for (size_t i = LAGS - 1; i > 0; i--)
        h->recent[i] = h->recent[i - 1];
    h->recent[0] = value;
    fade(h->sums, decay, term);
}

/* Each channel's innovation over its usual size, all scaled so that their squares add up to nis.
 * With one channel, that is the innovation in its own deviations. 0 where there is none. */
static void standardise(const ff_guide *guide, const double *innovation, float *out)
{
    size_t m = guide->channels;
    double square = 0, scaled[FILTERD_MAX_CHANNELS];
    for (size_t j = 0; j < m; j++) {
        scaled[j] = isnan(innovation[j]) ? 0 : innovation[j] / guide->innovation[j];
        square += scaled[j] * scaled[j];
    }
    double factor = sqrt(innovation[m] / square);
    for (size_t j = 0; j < m; j++)
        out[j] = ff_bounded(scaled[j] * factor);
}

static float scale_coefficient(const ff_coefficient *c, double value)
{
    return ff_bounded((c->logarithmic ? log(value / c->centre) : value - c->centre) / c->spread);
}

static void take_tick(const ff_encoder *e, const input_layout *at, const ff_guide_tick *tick,
                      const learned_view *view, float *first, float *second)
{
    const ff_guide *guide = e->guide;
    size_t n = guide->states, m = guide->channels;
    float decay[FF_SCALES], surprise[FILTERD_MAX_CHANNELS];
    double power = 1 + lane_expm1(-fmin(2 * view->dt * e->per_span, 100));
    for (size_t i = 0; i < FF_SCALES; i++, power *= power)
        decay[i] = power > NEGLIGIBLE ? (float)power : (float)(power = 0);

    const double *innovation = tick->law + n + n * n;
    standardise(guide, innovation, surprise);
    for (size_t j = 0; j < m; j++) {
        float term = clipped(surprise[j]);
        remember((history *)first + j, decay, surprise[j], term);
        fade(second + j * FF_SCALES, decay, isnan(innovation[j]) ? 0 : term * term - 1);
    }
    /* A correction makes up for what freezing has done since the guide was last exact. */
    if (tick->exact)
        memset(first + at->products, 0, (at->first_kept - at->products) * sizeof(float));
    for (size_t i = 0; i < guide->coefficient_count; i++) {
        history *own = (history *)(second + at->coefficients) + i;
        float value = scale_coefficient(&guide->coefficients[i], tick->coefficients[i]);
        remember(own, decay, value, clipped(value));
        if (tick->exact)
            *own = (history){0};
        for (size_t j = 0; guide->frozen && !tick->exact && j < m; j++) {
            float product = clipped(value) * surprise[j];
            remember((history *)(first + at->products) + i * m + j, decay, product, product);
        }
    }
}

static void describe_frame(const ff_guide *guide, const ff_frame *frame, float *mean,
                           float *diagonal, float *correlations)
{
    size_t n = guide->states;
    const double *L = frame->factor, *cov = frame->law + n;
    for (size_t i = 0; i < n; i++) {
        const ff_guide_state *s = &guide->of_state[i];
        mean[i] = s->spread > 0 ? ff_bounded((frame->mean[i] - s->centre) / s->spread) : 0;
        double size = L[i * n + i] / s->deviation;
        diagonal[n + i] = diagonal[i];
        diagonal[i] = isnormal(size) ? (float)lane_log(size, 0) : 0;
        double per_length = i && n <= MOST_CORRELATED ? 1 / sqrt(cov[i * n + i]) : 0;
        for (size_t j = 0; n <= MOST_CORRELATED && j < i; j++)
            *correlations++ = ff_bounded(L[i * n + j] * per_length);
    }
}

uint32_t ff_guided_step(const ff_encoder *e, const ff_network *net, ff_guide_work *work,
                        void *state, const learned_view *view, float *row, ff_frame *frame)
{
    const ff_guide *guide = e->guide;
    size_t n = guide->states;
    /* The window's step comes first, since at a start it clears the whole state. */
    uint32_t flags = guide->alone ? 0 : e->step(e, net, state, view, row);
    char *own = (char *)state + e->guide_at;
    ff_guide_tick tick = ff_guide_step(work, own, view);
    frame->law = tick.law;
    frame->determined = !guide->alone && ff_factorise(n, tick.law + n, frame->factor);
    for (size_t i = 0; i < n; i++)
        frame->determined &= isfinite(frame->mean[i] = tick.law[i]) != 0;
    if (!frame->determined)
        return flags;

    input_layout at = lay_out(guide);
    float *first = (float *)(own + guide->state_bytes), *second = first + at.first_kept;
    float *inputs = row + net->inputs_at, *after = inputs + e->inputs - at.second;
    take_tick(e, &at, &tick, view, first, second);
    describe_frame(guide, frame, inputs + at.first_kept, second + at.diagonal,
                   after + at.second_kept);
    memcpy(inputs, first, at.first_kept * sizeof(float));
    memcpy(after, second, at.second_kept * sizeof(float));
    return flags;
}

void ff_guided_decode(const ff_guide *guide, const float *z, const float *Z, double *mean,
                      double *cov, double *work)
{
    size_t n = guide->states, wide = z && guide->gets_lost ? 2 * n : n;
    double *W = work, *WZ = work + n * wide, margin = ff_diagonal_margin(wide);
    for (size_t i = 0; i < n; i++)
        for (size_t k = 0; k < wide; k++)
            W[i * wide + k] = k < n ? cov[i * n + k] : k == n + i ? guide->of_state[i].error : 0;
    for (size_t i = 0; z && i < n; i++) {
        const double *w = W + i * wide;
        double *out = memset(WZ + i * wide, 0, wide * sizeof *out);
        const float *entry = Z;
        for (size_t k = 0; k < wide; k++) {
            mean[i] += w[k] * z[k];
            for (size_t l = 0; l < k; l++, entry++) {
                out[l] += w[k] * *entry;
                out[k] += w[l] * *entry;
            }
            out[k] += w[k] * margin * *entry++;
        }
        double period = filterd_model_describe(guide->model)->state_periods[i];
        if (period > 0) /* within one turn, as the reference shows it */
            mean[i] -= period * floor(mean[i] / period);
    }
    for (size_t i = 0; i < n; i++)
        for (size_t j = 0; j <= i; j++) {
            double sum = 0;
            for (size_t k = 0; k < wide; k++)
                sum += (z ? WZ : W)[i * wide + k] * W[j * wide + k];
            cov[i * n + j] = cov[j * n + i] = sum;
        }
}
