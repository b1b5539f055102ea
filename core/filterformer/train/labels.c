/* What labelled recordings say about the window, the levels and the kind of readings. */
#include <lapacke.h>
#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/filterformer/train/corpus.h"
#include "core/learn/moments.h"

/* A window spans this many ticks, whatever the labels say. */
#define FEWEST_TICKS 32
#define MOST_TICKS 512

/* A slope is taken to be 0, or another whole number, if that adds less than these shares to the
 * variance that the regression leaves. */
#define UNINFORMATIVE 0.03
#define NEARLY_WHOLE 0.1

/* Fading averages of each channel in that regression: over half the window, an eighth, and so on.
 */
#define AVERAGES 4

#define BOUNCE 0.1 /* successive moves that undo this share of each other show noisy readings */
#define UNEVEN 0.1 /* gaps that vary by less are regular, and then sums of moves serve as well */
#define RIDGE 1e-9

/* The correlation of a state's labels with those about `lag` ticks later, from their variogram. */
static double persistence(const corpus *c, size_t state, size_t lag)
{
    running_moments values = {0}, changes = {0};
    for (size_t r = 0; r < c->recording_count; r++) {
        const filterd_series *s = &c->recordings[r];
        const double *label = s->values + c->info->fields + state;
        for (size_t i = 0, later = 0; i < c->taught[r]; i++) {
            for (later = later > i + lag ? later : i + lag;
                 later < c->taught[r] && isnan(label[later * s->width]);)
                later++;
            moments_add(&values, label[i * s->width]);
            if (later < c->taught[r])
                moments_add(&changes, label[later * s->width] - label[i * s->width]);
        }
    }
    return 1 - pow(moments_deviation(&changes) / moments_deviation(&values), 2) / 2;
}

/* Readings cannot say much about a state that has since been forgotten. */
double labels_memory(const corpus *c)
{
    size_t ticks = FEWEST_TICKS;
    for (size_t i = 0; i < c->info->spec->state.count; i++)
        while (ticks < MOST_TICKS && persistence(c, i, ticks / 2) > exp(-1))
            ticks *= 2;
    return (double)ticks * c->gap;
}

/* Sums for the regression of one state's labels on each channel's level, and then on each level's
 * distance from its fading averages. The latter take up what a filter would get from the moves, so
 * a level's slope says how far the state goes when the whole path is shifted. */
typedef struct {
    const corpus *c;
    const filterd_series *series;
    size_t size; /* the regressors, then the label */
    size_t state;
    double count, *mean, *products;
    double averages[FILTERD_MAX_CHANNELS][AVERAGES];
    double age, marked[FILTERD_MAX_CHANNELS];
    running_moments drift[FILTERD_MAX_CHANNELS]; /* of each channel over a window */
} level_survey;

static void take_tick(void *context, size_t index, const learned_view *view,
                      const filterd_estimate *estimate)
{
    (void)estimate;
    level_survey *s = context;
    size_t channels = s->c->info->channels;
    if (view->first || view->age - s->age >= s->c->span) {
        for (size_t j = 0; j < channels; j++) {
            moments_add(&s->drift[j], view->first ? NAN : view->last[j] - s->marked[j]);
            s->marked[j] = view->last[j];
        }
        s->age = view->age;
    }
    double x[FILTERD_MAX_CHANNELS * (1 + AVERAGES) + 1];
    for (size_t k = 0; k < AVERAGES; k++) {
        double share = -expm1(-ldexp(view->dt / s->c->span, 1 + 2 * (int)k));
        for (size_t j = 0; j < channels; j++) {
            double *average = &s->averages[j][k], level = x[j] = view->last[j];
            *average =
                view->first || isnan(*average) ? level : *average + share * (level - *average);
            x[(1 + k) * channels + j] = level - *average;
        }
    }
    x[s->size - 1] = s->series->values[index * s->series->width + s->c->info->fields + s->state];
    for (size_t j = 0; j < s->size; j++)
        if (!isfinite(x[j] -= s->mean[j]))
            return;
    s->count++;
    for (size_t j = 0; j < s->size; j++) {
        s->mean[j] += x[j] / s->count;
        for (size_t k = 0; k <= j; k++)
            s->products[j * s->size + k] += x[j] * x[k] * (s->count - 1) / s->count;
    }
}

/* The levels' slopes, their block of the regressors' inverse sums of products, and the sum of the
 * squared residuals. */
typedef struct {
    size_t count;
    double slope[FILTERD_MAX_CHANNELS], inverse[FILTERD_MAX_CHANNELS][FILTERD_MAX_CHANNELS];
    double residual;
} level_fit;

static bool solve_levels(level_survey *s, level_fit *fit)
{
    size_t size = s->size, k = size - 1;
    double *p = s->products, *label = p + k * size;
    for (size_t j = 0; j < size; j++)
        p[j * size + j] = p[j * size + j] > 0 ? p[j * size + j] * (1 + RIDGE) : 1;
    if (LAPACKE_dpotrf(LAPACK_ROW_MAJOR, 'L', (int)size, p, (int)size) != 0 ||
        LAPACKE_dpotri(LAPACK_ROW_MAJOR, 'L', (int)size, p, (int)size) != 0)
        return false;
    fit->residual = 1 / label[k];
    for (size_t i = 0; i < fit->count; i++) {
        fit->slope[i] = -label[i] / label[k];
        for (size_t j = 0; j <= i; j++)
            fit->inverse[i][j] = fit->inverse[j][i] =
                p[i * size + j] - label[i] * label[j] / label[k];
    }
    return true;
}

/* Constrains the sum of the slopes that are not `fixed`, from `first` to `end`, to zero or the
 * nearest whole number, unless the fit would suffer. The other slopes are fitted again. */
static bool round_slopes(level_fit *fit, const bool *fixed, size_t first, size_t end)
{
    double sum = 0, variance = 0, pull[FILTERD_MAX_CHANNELS] = {0};
    for (size_t j = first; j < end; j++)
        for (size_t i = 0; !fixed[j] && i < fit->count; i++)
            pull[i] += fit->inverse[i][j];
    for (size_t j = first; j < end; j++) {
        sum += fixed[j] ? 0 : fit->slope[j];
        variance += fixed[j] ? 0 : pull[j];
    }
    /* Zero comes first: where the moves of a smooth path give its level, any slope fits. */
    bool zero = sum * sum < UNINFORMATIVE * fit->residual * variance;
    double off = zero ? sum : sum - round(sum);
    if (!zero && !(round(sum) != 0 && off * off < NEARLY_WHOLE * fit->residual * variance))
        return false;
    for (size_t i = 0; i < fit->count; i++) {
        fit->slope[i] -= pull[i] * off / variance;
        for (size_t j = 0; j < fit->count; j++)
            fit->inverse[i][j] -= pull[i] * pull[j] / variance;
    }
    return true;
}

/* Writes the state's slope in each level, and marks the levels that the network must read. */
static void fit_levels(corpus *c, size_t state, double *slopes, bool *steady, bool *needed)
{
    size_t channels = c->info->channels, size = channels * (1 + AVERAGES) + 1;
    level_survey s = {.c = c, .size = size, .state = state};
    s.mean = memory_new(size + size * size, sizeof(double));
    s.products = s.mean + size;
    for (size_t r = 0; r < c->recording_count; r++) {
        s.series = &c->recordings[r];
        corpus_replay_taught(c, r, take_tick, &s);
    }
    for (size_t j = 0; j < channels; j++)
        steady[j] |= sqrt(s.products[j * size + j] / s.count) < moments_deviation(&s.drift[j]);
    level_fit fit = {.count = channels};
    bool solved = solve_levels(&s, &fit), whole[FILTERD_MAX_CHANNELS] = {0};
    for (size_t j = 0; solved && j < channels; j++)
        whole[j] = round_slopes(&fit, whole, j, j + 1);
    /* Several sensors of one level share its slope. */
    bool shared = solved && round_slopes(&fit, whole, 0, channels);
    for (size_t j = 0; j < channels; j++) {
        slopes[j] = whole[j] ? round(fit.slope[j]) : fit.slope[j];
        /* In a level that keeps to one range, another slope is a pull towards its mean. */
        needed[j] |= !solved || (steady[j] && !whole[j] && !shared);
    }
    free(s.mean);
}

void labels_levels(corpus *c, ff_encoder *encoder, double *anchor)
{
    bool steady[FILTERD_MAX_CHANNELS] = {0}, needed[FILTERD_MAX_CHANNELS] = {0};
    size_t states = c->info->spec->state.count;
    for (size_t i = 0; i < states; i++)
        fit_levels(c, i, anchor + i * encoder->signal_count, steady, needed);
    for (size_t j = 0; j < c->info->channels; j++) {
        bool shifts = false;
        for (size_t i = 0; i < states; i++)
            shifts |= anchor[i * encoder->signal_count + j] != 0;
        /* A level that wanders off and says nothing of the labels would only be learned by heart.
         */
        bool read = needed[j] || (shifts ? c->reads_level : steady[j]);
        c->level_free |= shifts && !read;
        encoder->signals[j].level = read ? FF_LEVEL_READ : FF_LEVEL_IGNORED;
    }
}

typedef struct {
    size_t channels;
    struct {
        double value, move, age;
        running_moments squares, products, gaps;
    } of[FILTERD_MAX_CHANNELS];
} move_survey;

static void take_move(void *context, size_t index, const learned_view *view,
                      const filterd_estimate *estimate)
{
    (void)index;
    (void)estimate;
    move_survey *s = context;
    for (size_t j = 0; j < s->channels; j++) {
        if (view->first)
            s->of[j].value = s->of[j].move = s->of[j].age = NAN;
        if (isnan(view->y[j]))
            continue;
        double move = view->y[j] - s->of[j].value;
        moments_add(&s->of[j].squares, move * move);
        moments_add(&s->of[j].products, move * s->of[j].move);
        moments_add(&s->of[j].gaps, view->age - s->of[j].age);
        s->of[j].value = view->y[j];
        s->of[j].move = move;
        s->of[j].age = view->age;
    }
}

void labels_sampling(corpus *c, ff_encoder *encoder)
{
    move_survey s = {.channels = c->info->channels};
    for (size_t r = 0; r < c->recording_count; r++)
        corpus_replay_taught(c, r, take_move, &s);
    for (size_t j = 0; j < s.channels; j++)
        encoder->signals[j].sampled = s.of[j].products.mean < -BOUNCE * s.of[j].squares.mean &&
                                      moments_deviation(&s.of[j].gaps) > UNEVEN * s.of[j].gaps.mean;
}
