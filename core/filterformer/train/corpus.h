/* What a Filterformer is trained on: paths that are simulated, replayed or both. */
#pragma once

#include "core/base/rng.h"
#include "core/filterformer/settings.h"
#include "core/filterformer/train.h"
#include "core/filterformer/weights.h"
#include "core/learn/replay.h"

#define CORPUS_SURVEY_TICKS 200000 /* after which a survey draws no more paths */
#define CORPUS_LONGEST_PATH 12000  /* ticks */

typedef struct {
    filterd_model *model; /* with no learned engine */
    const filterd_model_info *info;
    filterd_engine *engine;
    ff_settings settings;
    bool labels;
    bool truth;   /* the reference is approximate, so the simulated states are the targets */
    bool guided;  /* the next network corrects a guide, */
    bool freezes; /* which in an exact model has frozen coefficients, if any can be */
    const filterd_series *recordings;
    size_t recording_count;
    /* Per recording: how many ticks come before those held out. With labels that is all of them:
     * `recordings` then lack the labels that are held out, and `validation` has only those. */
    size_t *taught;
    const filterd_series *validation;
    size_t taught_total;
    rng random;

    double span, gap;
    bool gap_guessed;
    bool long_memory;    /* the reference remembers more than a window can hold */
    double rate_spread;  /* other paths tick up to this many times faster or slower */
    bool level_free;     /* the state shifts with the path, so it does not matter where that lies */
    bool reads_level;    /* with labels: even where the state shifts with it */
    bool simulates;      /* false once the simulator has given up on the model */
    filterd_error cause; /* of its last failure */
    double *own;         /* per info->own_param: what the latest simulated path was drawn under */
    filterd_series
        path; /* the latest one drawn; with labels or truth, the states follow the fields */
} corpus;

typedef enum {
    PATH_PROBE, /* exponential gaps, nothing missing */
    PATH_USUAL, /* like the recordings, or with exponential gaps */
    PATH_MIXED, /* now and then at another rate, in bursts, with holes, or scaled */
} path_style;

/* Fails, with nothing to close, if the settings are wrong or there is nothing to learn from. */
bool corpus_open(corpus *c, const filterd_model *model, const filterformer_training *training,
                 filterd_error *error);
void corpus_close(corpus *c);

/* Whether targets are true states, and not the reference's laws. */
static inline bool corpus_has_states(const corpus *c)
{
    return c->labels || c->truth;
}

/* A state's true value less a mean, the short way round if it is an angle. */
double corpus_state_error(const corpus *c, const filterd_series *series, size_t tick, size_t state,
                          double mean);

/* The model again, with a copy of these weights. The caller releases it. */
filterd_model *corpus_serve(const corpus *c, const ff_weights *weights, filterd_error *error);

/* Draws c->path, about `windows` times the span long. False, with c->cause, if none can be had. */
bool corpus_draw(corpus *c, path_style style, double windows);
bool corpus_simulate(corpus *c, path_style style, double windows);

/* A stretch of the taught ticks with its labels; with PATH_MIXED, some values go missing. */
void corpus_excerpt(corpus *c, path_style style, size_t ticks);

bool corpus_is_labelled(const corpus *c, const filterd_series *series, size_t tick);

void corpus_replay_taught(corpus *c, size_t recording, engine_tap *tap, void *context);

/* survey.c: settles the gap and the span, and then how ticks and states are scaled. */
bool survey_timing(corpus *c, filterd_error *error);
ff_weights *survey_scales(corpus *c, filterd_error *error);

/* guide_survey.c: gives the encoder a planned guide, and sets the signals' `level`. */
bool survey_guide(corpus *c, ff_encoder *encoder);

/* The longest gap, up to one time unit, over which no state moves far or settles. */
double survey_pace(corpus *c);

/* probe.c: how long the reference remembers a tick, in time units. Infinite if that is longer than
 * could be seen; NaN if no path could be drawn. */
double probe_memory(corpus *c);

/* Sets each channel's `level` and `follows`, and the anchor: states x signal_count. */
void probe_levels(corpus *c, ff_encoder *encoder, double *anchor);

/* labels.c: the same two questions, put to labelled recordings. */
double labels_memory(const corpus *c);
void labels_levels(corpus *c, ff_encoder *encoder, double *anchor);

/* Sets `sampled` for channels that look like noisy readings at uneven times. */
void labels_sampling(corpus *c, ff_encoder *encoder);
