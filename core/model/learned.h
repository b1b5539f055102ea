/* How a learned engine, the Filterformer or the variational model, plugs into a model. */
#pragma once

#include "core/model/model.h"

/* A stream's path just after a tick, once it no longer waits. Valid during the call only. */
typedef struct {
    bool first;           /* the stream starts, or starts again, here */
    double age;           /* since then, in the model's time unit, with max_gap applied */
    double dt;            /* since the previous tick, likewise; 0 at the first */
    int64_t t;            /* nanoseconds since 1970 */
    const double *y;      /* per channel; NaN if missing, gated or, with `path`, read before at t */
    const double *last;   /* per channel: the latest value; NaN until there is one */
    const double *inputs; /* per field: likewise */
    const double *features; /* per feature */
    const double *own;      /* per column of the spec's own_params: this stream's value */
} learned_view;

typedef struct learned_engine learned_engine;

typedef struct {
    void (*free)(learned_engine *engine);

    /* Scratch for one thread. It may keep both pointers. */
    void *(*work_new)(const learned_engine *engine, const filterd_model_info *info);
    void (*work_free)(void *work);

    /* Takes one tick into a stream's state, now. A state of all zeros is new; if view->first is
     * false then, the engine joins a running stream and flags `warming` for as long as that shows.
     *
     * By the end of the next flush it writes its parts of out->values (all NaN before), sets its
     * bit in out->engines and adds its flags; w2 and `stale` are done for it. At most
     * FILTERD_MAX_BATCH steps come between flushes, and one stream may have many of them. With out
     * NULL only the state is wanted. No allocation, and the same bits however steps are batched. */
    void (*step)(void *work, void *state, const learned_view *view, filterd_estimate *out);
    void (*flush)(void *work);

    /* Optional. The laws of X and y, `ahead` time units on; shapes as in filterd_forecast. */
    void (*forecast)(void *work, const void *state, double ahead, double *mean, double *cov,
                     double *y_mean, double *y_cov);

    /* Optional. Given the states after count consecutive ticks, state_bytes apart, replaces the
     * filtered laws in their estimates by the laws given all of them. */
    void (*smooth)(void *work, size_t count, const void *states, filterd_estimate *estimates);
} learned_methods;

/* The first member of each engine's own struct. */
struct learned_engine {
    const learned_methods *methods;
    size_t states;
    /* A stream's state is flat (no pointers, no unset padding, aligned to 8): it is copied,
     * compared and stored in checkpoints as bytes. */
    size_t state_bytes;
    uint64_t state_layout; /* states are carried through a reload if this stays the same */
    uint64_t system_hash;  /* of the model that it was trained for */
};

/* Gives the model an engine, which it then owns. NULL records that there are weights, but for
 * other channels or states: the engine is left out and estimates are flagged `stale`.
 * Only before the model has an engine or a stream. */
void learned_attach(filterd_model *model, filterd_engine_kind kind, learned_engine *engine);
