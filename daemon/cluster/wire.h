/* What daemons store in JetStream and send each other. Numbers are little-endian and unaligned.
 *
 * A batch goes from the daemon that took the ticks to a partition's log: a wire_batch, records,
 * then the models that they were checked against. A report goes from the partition's owner to one
 * daemon, about one position of the log: a wire_report, items, then the models that its estimates
 * are of. */
#pragma once

#define XXH_INLINE_ALL
#include <limits.h>
#include <xxhash.h>

#include "core/base/bytes.h"
#include "core/model/model.h"

#define WIRE_FORMAT 1

/* Batches and parcels that may hold sequels: ticks and estimates that name their stream by its
 * place among the first so many full ones in the batch or report. They are only written for daemons
 * that have announced this format. */
#define WIRE_SEQUELS 2
#define WIRE_MAX_NAMES 1024

/* A batch is closed at the first size, and no record passes the second. Together with the models
 * they stay under the third, which NATS must allow; its default is four times that. The estimates
 * of a small model's batch fit in it too. */
#define WIRE_BATCH_SIZE (64 << 10)
#define WIRE_RECORD_SIZE (64 << 10)
#define WIRE_MESSAGE_SIZE (256 << 10)

#define WIRE_WRITE_AHEAD 256 /* bytes: messages are written side by side, into cold memory */
#define WIRE_READ_AHEAD 1024

#define WIRE_PACKED __attribute__((packed))

/* A session is one run of one daemon. It numbers its batches from 1 in each partition. */
typedef struct WIRE_PACKED {
    uint32_t format, records_size;
    uint64_t session, number;
    int64_t time; /* the sender's clock, which stands for the owner's */
    uint64_t max_streams;
} wire_batch;

/* A record's first byte. These numbers are stored. */
enum {
    RECORD_TICK = 1, /* wire_tick, name, values; with an id, its source as text and its number */
    RECORD_ASK,      /* the question's number, the method as text, the params as a blob */
    RECORD_WATCH,    /* a blob of patterns, each terminated, in place of the session's last ones */
    RECORD_FORGET,   /* a session that has been silent for long: its patterns are dropped */
    RECORD_SWEEP,    /* raise `silent` alarms and expire streams */
    /* From WIRE_SEQUELS on: */
    RECORD_SEQUEL, /* wire_tick_sequel, then as a tick after its name */
    RECORD_SURVEY  /* a pattern as text: how do its streams stand? */
};

enum {
    TICK_HAS_ID = 1,
    TICK_NOW = 2,
    TICK_CONFIRM = 4
};

typedef struct WIRE_PACKED {
    uint8_t kind, flags;
    uint16_t name_size, value_count;
    int64_t t; /* with TICK_NOW, the sender's clock */
} wire_tick;

typedef struct WIRE_PACKED {
    uint8_t kind, flags;
    uint16_t name;
    int64_t t;
} wire_tick_sequel;

typedef struct WIRE_PACKED {
    uint32_t partition, models_size;
    uint64_t items_size;
    uint64_t position, previous; /* the latter, of the last report to that session */
    uint64_t batch;              /* the session's own batch that lies there; or 0 */
} wire_report;

enum {
    ITEM_ESTIMATE = 1, /* wire_estimate, name, a NUL, values: for subscribers */
    ITEM_CONFIRMATION, /* the same, for the tick's sender */
    ITEM_REFUSAL,      /* wire_refusal, then the stream and the cause as text */
    ITEM_EVENT,        /* wire_event, then the stream and the alarm as text */
    ITEM_ANSWER,       /* the question's number, a code, and the result or the cause as a blob */
    ITEM_FORGOTTEN,
    /* From WIRE_SEQUELS on: */
    ITEM_SEQUEL,  /* wire_sequel, values */
    ITEM_STANDING /* wire_standing, the stream as text, and its last values, if any, as a blob */
};

typedef struct WIRE_PACKED {
    uint8_t kind, engines;
    uint16_t name_size, model; /* the model's place in the report */
    union {
        uint32_t tick;  /* of a confirmation: its place in the batch */
        uint32_t usual; /* else: 1 if the session has had the stream before, with these alarms */
    };
    uint32_t flags;
    uint64_t seq, alarms;
    int64_t t;
} wire_estimate;

/* Its seq is the next after the stream's last, and the rest is as in the full estimate. */
typedef struct WIRE_PACKED {
    uint8_t kind;
    uint16_t name;
    int64_t t;
} wire_sequel;

typedef struct WIRE_PACKED {
    uint8_t kind, engines, silent;
    uint16_t model;
    uint32_t flags;
    uint64_t seq, alarms;
    int64_t t, seen;
    float nis, w2;
} wire_standing;

typedef struct WIRE_PACKED {
    uint8_t kind, code, has_id;
    uint32_t tick;
    int64_t t, id;
} wire_refusal;

typedef struct WIRE_PACKED {
    uint8_t kind, event, on;
    uint64_t seq;
    int64_t t;
} wire_event;

/* Reports travel in parcels, which are cut to fit messages. This comes before each piece. */
typedef struct WIRE_PACKED {
    uint64_t format, sender, parcel, offset, size;
} wire_piece;

/* What a model's name stands for from some revision on. Revisions count all of a cluster's changes,
 * so of two the higher one is in force. */
typedef struct {
    char name[NAME_MAX + 1], hash[FILTERD_HASH_SIZE];
    uint64_t revision;
    uint64_t fields; /* a digest of their names */
    bool serving;    /* false once it has been removed */
} wire_model;

static inline void wire_put_byte(filterd_bytes *out, uint8_t value)
{
    filterd_bytes_append(out, &value, 1);
}

void wire_put_blob(filterd_bytes *out, const void *data, size_t size);
void wire_put_text(filterd_bytes *out, const char *text);
void wire_put_model(filterd_bytes *out, const wire_model *model);

/* What these give points into the input, and is empty once that has failed. */
bytes_reader wire_blob(bytes_reader *in);
const char *wire_text(bytes_reader *in);

/* False at the end of the input too. */
bool wire_read_model(bytes_reader *in, wire_model *out);

/* Part of the stored format: the same on every machine and in every release. */
static inline uint64_t wire_digest(const void *data, size_t size)
{
    return XXH3_64bits(data, size);
}

uint64_t wire_fields_digest(const filterd_model *model);

uint64_t wire_random(void);

/* What the cluster queues is bounded, and a daemon that cannot have that much cannot keep its
 * promises. It aborts, as memory.h does, and the others take over. */
_Noreturn void wire_give_up(void);
void wire_require(const filterd_bytes *bytes);

/* Appends so many bytes, for the caller to fill. */
static inline void *wire_add(filterd_bytes *out, size_t size)
{
    uint8_t *room = filterd_bytes_reserve(out, size);
    if (!room)
        wire_give_up();
    __builtin_prefetch(room + WIRE_WRITE_AHEAD, 1);
    out->size += size;
    return room;
}
