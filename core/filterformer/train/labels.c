/* What labelled recordings say about the window, the levels and the kind of readings. */
#include <lapacke.h>
#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "core/filterformer/train/course.h"
#include "core/learn/moments.h"

/* A window spans this many ticks, whatever the labels say. */
#define FEWEST_TICKS 32
#define MOST_TICKS 512
#define INFORMATIVE 0.03 /* the share of a label's remaining variance that a level must explain */
#define BOUNCE 0.1 /* successive moves that undo this share of each other show noisy readings */
#define UNEVEN 0.1 /* gaps that vary by less are regular, and then sums of moves serve as well */
#define RIDGE 1e-9

/* The correlation of a state's labels with those about `lag` ticks later, from their variogram. */
static double persistence(const course *c, size_t state, size_t lag)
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
double labels_memory(const course *c)
{
    size_t ticks = FEWEST_TICKS;
    for (size_t i = 0; i < c->info->spec->state.count; i++)
        while (ticks < MOST_TICKS && persistence(c, i, ticks / 2) > exp(-1))
            ticks *= 2;
    return (double)ticks * c->gap;
}

typedef struct {
    const course *c;
    const filterd_series *series;
    size_t size; /* the channels, then one label */
    size_t state;
    double count, *mean, *products;
    double age, marked[FILTERD_MAX_CHANNELS];
    running_moments drift[FILTERD_MAX_CHANNELS]; /* of each channel over a window */
} level_survey;

static void take_tick(void *context, size_t index, const learned_view *view,
                      const filterd_estimate *estimate)
{
    (void)estimate;
    level_survey *s = context;
    size_t channels = s->size - 1;
    if (view->first || view->age - s->age >= s->c->span) {
        for (size_t j = 0; j < channels; j++) {
            moments_add(&s->drift[j], view->first ? NAN : view->last[j] - s->marked[j]);
            s->marked[j] = view->last[j];
        }
        s->age = view->age;
    }
    double off[FILTERD_MAX_CHANNELS + 1];
    for (size_t j = 0; j < s->size; j++) {
        const double *row = s->series->values + index * s->series->width;
        off[j] = (j < channels ? view->last[j] : row[s->c->info->fields + s->state]) - s->mean[j];
        if (!isfinite(off[j]))
            return;
    }
    s->count++;
    for (size_t j = 0; j < s->size; j++) {
        s->mean[j] += off[j] / s->count;
        for (size_t k = 0; k <= j; k++)
            s->products[j * s->size + k] += off[j] * off[k] * (s->count - 1) / s->count;
    }
}

/* Marks the channels that stay in one range, and those that help to predict the state's label. */
static void mark_useful(course *c, size_t state, bool *useful)
{
    size_t channels = c->info->channels, size = channels + 1;
    level_survey s = {.c = c, .size = size, .state = state};
    s.mean = memory_new(size + size * size, sizeof(double));
    double *p = s.products = s.mean + size;
    for (size_t r = 0; r < c->recording_count; r++) {
        s.series = &c->recordings[r];
        course_replay_taught(c, r, take_tick, &s);
    }
    for (size_t j = 0; j < size; j++) {
        if (j < channels)
            useful[j] |= sqrt(p[j * size + j] / s.count) < moments_deviation(&s.drift[j]);
        p[j * size + j] = p[j * size + j] > 0 ? p[j * size + j] * (1 + RIDGE) : 1;
    }
    /* The inverse covariance holds the partial correlations. */
    bool inverted = LAPACKE_dpotrf(LAPACK_ROW_MAJOR, 'L', (int)size, p, (int)size) == 0 &&
                    LAPACKE_dpotri(LAPACK_ROW_MAJOR, 'L', (int)size, p, (int)size) == 0;
    const double *label = p + channels * size;
    for (size_t j = 0; j < channels; j++)
        useful[j] |=
            !inverted || label[j] * label[j] > INFORMATIVE * label[channels] * p[j * size + j];
    free(s.mean);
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

void labels_sampling(course *c, ff_encoder *encoder)
{
    move_survey s = {.channels = c->info->channels};
    for (size_t r = 0; r < c->recording_count; r++)
        course_replay_taught(c, r, take_move, &s);
    for (size_t j = 0; j < s.channels; j++)
        encoder->signals[j].sampled = s.of[j].products.mean < -BOUNCE * s.of[j].squares.mean &&
                                      moments_deviation(&s.of[j].gaps) > UNEVEN * s.of[j].gaps.mean;
}

/* A level that wanders off and says nothing of the labels would only be learned by heart. */
void labels_levels(course *c, ff_encoder *encoder)
{
    bool useful[FILTERD_MAX_CHANNELS] = {0};
    for (size_t i = 0; i < c->info->spec->state.count; i++)
        mark_useful(c, i, useful);
    for (size_t j = 0; j < c->info->channels; j++)
        encoder->signals[j].level = useful[j] ? FF_LEVEL_READ : FF_LEVEL_IGNORED;
}
