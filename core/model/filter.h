/* The table of methods that every filter meets, and the block of ticks that they work on.
 *
 * The engine admits ticks to a block, lets the model's reference filter `update` them, moves the
 * streams' paths on, and then has each filter `commit`, in the order of filterd_engine_kind.
 * Nothing is written to a stream before that, so a refused tick changes nothing. */
#pragma once

#include "core/base/bytes.h"
#include "core/base/rng.h"
#include "core/model/block_size.h"
#include "core/model/model.h"
#include "core/model/pace.h"
#include "core/model/program.h"

/* State of varying size that the reference filter keeps in a stream for a while. It is one block
 * from malloc, which the engine stores, copies and frees. */
typedef struct {
    size_t size;
    uint8_t data[];
} filter_spill;

/* NULL if memory runs out. */
filter_spill *filter_spill_new(const void *data, size_t size);

/* Consecutive ticks, each of another stream. Seat k holds the k-th. */
typedef struct filter_block {
    _Alignas(64) double dt[FILTER_BLOCK]; /* since the previous tick, in time units; 0 at a start */
    int64_t age[FILTER_BLOCK];    /* since the start, in nanoseconds, with max_gap applied */
    double *data[FILTER_BLOCK];   /* the stream's, as model->stream lays it out */
    double *values[FILTER_BLOCK]; /* the estimate's, which begin with the channels as they came */
    double *y[FILTER_BLOCK];      /* per channel: the readings that count, or NaN */
    /* NULL, or seats x channels for `update` to fill: each reading's innovation over its own
     * predicted deviation, before the gate. NaN where it is missing or cannot be predicted. */
    double *z;
    filterd_estimate *out;
    const filterd_model *model;
    size_t count;

    seat_set refused;  /* these seats are not committed */
    seat_set restarts; /* of those, the ones to run again from the prior */
    seat_set deferred; /* and the ones to run again as `careful` */
    seat_set no_nis;   /* nobody reads these seats' nis, so the reference may give any finite one */
    bool complete;     /* each channel is a field, and every reading is there and counts */
    bool ungated;      /* the model's gate does not apply */
    bool quiet;        /* a replay wants only the states, so learned filters may skip estimates */
    bool puts_off;     /* a tick has been put off since the pace was set */

    /* The rest is set only in a block of one. */
    bool starts;  /* from the prior */
    bool careful; /* the tick starts or was deferred, or its stream has a rank or a spill */
    size_t rank;  /* of the law's diffuse part; `update` changes it to that after the tick */
    const filter_spill *spill; /* the stream's, or NULL */
    filter_spill *next_spill;  /* `update` may set it, and the engine then owns it */

    /* Gives every seat's value of a formula's variable: as it was at the previous tick or, for
     * times and inputs with `now`, as it is at this one. */
    void (*load)(const struct filter_block *block, size_t slot, bool now, double *column);
    double *own_y; /* seats x channels: where y lies once a reading is dropped */

    filterd_pace *pace; /* or NULL */
    void *pace_context;
    double spent;   /* nanoseconds that filter_may_spend has been asked for */
    double granted; /* and those that need no further asking */
} filter_block;

/* Refuses seat k's tick for its numbers, unless it is refused already. If the stream's past may be
 * to blame it starts again instead, since every later tick would be refused too. */
void filter_refuse(filter_block *block, size_t k, const char *cause, bool from_past);

/* Announces work of about so many nanoseconds, before any that may take a millisecond. If there is
 * no time for it, the ticks of the seats from k on are put off: they count as refused. */
bool filter_may_spend(filter_block *block, size_t k, double nanoseconds);

/* Begins the count for another block. Work this small goes on without asking, and so is not put off
 * for the time that other ticks took. */
#define FILTER_SMALL_NS 1e4
static inline void filter_spend_anew(filter_block *block)
{
    block->spent = 0;
    block->granted = FILTER_SMALL_NS;
}

/* Has seat k's tick run again in a `careful` block of its own, unless it is refused. */
void filter_defer(filter_block *block, size_t k);

/* Makes a reading count as missing, though the estimate still shows it. */
void filter_drop(filter_block *block, size_t k, size_t channel);

typedef enum {
    GATE_PASS,
    GATE_DROP, /* the reading has been dropped, and the estimate flagged */
    GATE_SHIFT /* the filter must widen its law to take the reading */
} gate_verdict;

/* What the model's gate makes of a reading whose squared innovation is z2 predicted variances, or
 * NaN if it cannot be predicted. *strikes is the channel's count of outliers in a row after the
 * tick, for `commit` to keep at model->stream.strikes. */
gate_verdict filter_gate(filter_block *block, size_t k, size_t channel, double z2, double *strikes);

/* The log-density of `count` readings whose innovations have this log-determinant and nis. Where
 * the gate acted, the normal density has Cauchy's tails beyond the gate. That is still a density,
 * so gating more cannot raise a likelihood, and yet one wild reading cannot swamp it. */
double filter_loglik(const filterd_model *model, size_t count, double log_det, double nis,
                     bool gated);

/* Consecutive ticks of one stream, of which only the first may be a start. */
typedef struct {
    size_t count;
    const void *const *notes; /* which lie one after another */
    filterd_estimate *estimates;
    /* The reference calls this once an estimate is smoothed, and says whether to use `evaluate`. */
    void (*smoothed)(void *context, size_t index, bool spilled);
    void *context;
} filter_run;

/* Consecutive ticks that every stream of a block takes, under coefficients that do not change. */
typedef struct {
    _Alignas(64) double loglik[FILTER_BLOCK]; /* per seat: the sum so far */
    double scored[FILTER_BLOCK];              /* and the count of its terms */
    size_t count, done;
    const double *dt, *y; /* count; count x channels, with NaN where a reading is missing */
    double *first;        /* count: gets seat 0's loglik at each, or NaN */
} filter_sweep;

/* Where a forecast goes; shapes as in filterd_forecast. */
typedef struct {
    double *mean, *cov, *y_mean, *y_cov;
} filter_forecast;

typedef struct filter filter;

/* `work` is scratch for one thread. No method may let a stream's bits depend on its neighbours or
 * on the size of a block, or allocate for a usual tick. Those after `commit` are optional. */
typedef struct {
    void (*free)(filter *self);
    /* It may keep both pointers. */
    void *(*work_new)(const filter *self, const filterd_model *model);
    void (*work_free)(void *work);

    /* Takes the ticks that are not refused into their streams, whose paths already hold them. By
     * the end of the next flush it has written its parts of their estimates and added its flags. A
     * learned filter's parts are NaN before, and it sets its bit in `engines`. A filter's state is
     * all zeros when it is new, which without block->starts means that it joins a running stream.
     */
    void (*commit)(void *work, filter_block *block);

    /* Completes the estimates, of which a stream may have several waiting. */
    void (*flush)(void *work);

    /* For the reference alone. Filters the ticks into its scratch, and may refuse, defer or gate
     * them. A refused seat may hold any numbers. */
    void (*update)(void *work, filter_block *block);

    /* For the reference alone. Moves the streams' laws over the ticks, of which the first is
     * seated, and finds only their logliks. It stops before one that `update` would not pass as it
     * is. */
    void (*sweep)(void *work, filter_block *block, filter_sweep *ticks);

    /* The laws that the tick of a block of one would meet. Returns the cause of a failure. */
    const char *(*forecast)(void *work, filter_block *block, filter_forecast out);

    /* For the reference alone. Moves a true state (system.n) to the tick of a block of one, or at a
     * start draws it from the prior, and draws the channels y, which come in as their last values.
     * The draws are the same on any processor. Returns the cause of a failure. */
    const char *(*draw)(void *work, filter_block *block, rng *random, double *state, double *y);

    /* Just after a block of one was committed: appends what `smooth` needs, in whole 8-byte words.
     */
    void (*note)(void *work, const filter_block *block, filterd_bytes *notes);

    /* Replaces the filtered laws in the estimates by the laws given all of the run's ticks. */
    void (*smooth)(void *work, const filter_run *run);

    /* For the reference alone, and for the estimate that it last committed or smoothed with a
     * spill: the value of a formula at the mean, whose rounding to doubles may not do. */
    double (*evaluate)(void *work, const program *formula, const double *variables);

    /* For a learned filter whose `commit` costs more after a longer gap: about how many
     * nanoseconds.
     */
    double (*gap_ns)(void *work, double dt);

    /* For a reference that spills: whether a stored spill is whole, and fits the model. */
    bool (*accepts_spill)(const filterd_model *model, const filter_spill *spill);
} filter_methods;

/* The first member of each filter's own struct. */
struct filter {
    const filter_methods *methods;
    size_t states;
    double tick_ns;  /* for a learned filter, about what a usual tick costs */
    size_t capacity; /* the most ticks that it takes in a block, or 0 for FILTER_BLOCK */
    /* Its state in a stream, beside the law that the reference has there. It is flat (no pointers,
     * no unset padding, aligned to 8), since it is copied, compared and stored as bytes. */
    size_t state_bytes;
    size_t state_at;       /* in a stream's data; filter_attach sets it */
    uint64_t state_layout; /* states are carried through a reload if this stays the same */
    uint64_t system_hash;  /* of the model that it was made or trained for */
};

/* Gives the model a filter, which it then owns. NULL records that there are weights, but for other
 * channels or states: the filter is left out and estimates are flagged `stale`.
 * Only before the model has an engine or a stream. */
void filter_attach(filterd_model *model, filterd_engine_kind kind, filter *made);
