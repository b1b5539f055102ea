/* The inside of a stream, for core alone. */
#pragma once

#include "core/base/memory.h"
#include "core/model/compiled.h"
#include "core/path/lag.h"

typedef struct filterd_stream filterd_stream;

typedef enum {
    PHASE_NEW,      /* the next tick that has all it needs starts from the prior */
    PHASE_RESUMING, /* a new model needs a value that the stream has not had */
    PHASE_RUNNING
} stream_phase;

/* This struct and the next are stored as they are, so they have no padding. */
typedef struct {
    uint64_t seq;
    int64_t newest;      /* time of the latest accepted tick */
    int64_t filtered_at; /* time of the law, which a waiting tick does not move */
    int64_t origin;      /* time of the start */
    int64_t age;         /* the stream's own clock: the sum of its gaps, each cut to max_gap */
    uint64_t alarms;
    uint32_t owed_flags; /* for the next estimate */
    uint8_t phase;
    uint8_t spilled; /* the stream has a spill */
    uint16_t rank;   /* of the law's diffuse part */
} stream_head;

typedef struct {
    int64_t t;
    uint64_t alarms, alarms_changed;
    uint32_t flags, engines;
    bool exists;
    bool carried; /* over a migration, from the model with this hash */
    char hash[FILTERD_HASH_SIZE + 1];
} stream_last;

struct filterd_stream {
    const filterd_model *model;
    lag_line *lags;
    struct history *history; /* NULL until it keeps a tick */
    filter_spill *spill;
    uint64_t block; /* the engine's count of blocks when it last had a seat */
    stream_last last;
    stream_head head;
    double data[]; /* as model->stream lays it out */
};

typedef int64_t __attribute__((may_alias)) stream_time;

static inline stream_time *stream_read_at(const filterd_stream *stream)
{
    return (stream_time *)(stream->data + stream->model->stream.read_at);
}

static inline void stream_prefetch(const filterd_stream *stream)
{
    /* Reading the size would stall on the very line being fetched; a small state fills these. */
    enum {
        LINES = 6
    };
#pragma GCC unroll 8
    for (size_t i = 0; i < LINES; i++)
        __builtin_prefetch((const char *)stream + i * MEMORY_ALIGNMENT, 1);
}

/* What filtering needs, without the history or the latest estimate. After a failed load the stream
 * is safe to load again or free, and no more. */
void stream_save_live(const filterd_stream *stream, filterd_bytes *out);
bool stream_load_live(filterd_stream *stream, bytes_reader *in);

/* Gives a stream what filtering needs from another of its model, which is then only fit to free. */
void stream_take_live(filterd_stream *stream, filterd_stream *from);

/* Gives the latest estimate the variables past its width, from the stream's own. */
void stream_recall_givens(filterd_stream *stream);

/* Takes the spill over, and frees the one before. It may be NULL. */
void stream_set_spill(filterd_stream *stream, filter_spill *spill);
