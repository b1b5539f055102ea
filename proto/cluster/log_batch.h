/* A batch: what one daemon adds to one partition's log at a time. It is a log_batch_head, records,
 * and then the models that its ticks were checked against, which take over before its first record.
 */
#pragma once

#include "proto/cluster/wire.h"

/* A batch is full at this size, and no record passes it, so a batch fits WIRE_MESSAGE_SIZE. */
#define LOG_BATCH_SIZE (64 << 10)

/* A session is one run of one daemon. It numbers its batches from 1 in each partition. */
typedef struct WIRE_PACKED {
    uint32_t format, records_size;
    uint64_t session, number;
    int64_t time; /* the sender's clock, which stands in for the owner's */
    uint64_t max_streams;
} log_batch_head;

/* A record's first byte, and what follows it. These numbers are stored. */
typedef enum {
    RECORD_TICK = 1,   /* wire_tick_head, name, values; an id's source as a blob and its number */
    RECORD_QUERY,      /* a number, the method as text, the params as a blob */
    RECORD_PATTERNS,   /* a blob of patterns, each terminated, which replace the session's */
    RECORD_FORGET,     /* the number of a session that has long been silent: drop its patterns */
    RECORD_SWEEP,      /* sweep every stream; it is only read */
    RECORD_SHORT_TICK, /* format 2: wire_short_head, then as a tick after its name */
    RECORD_SURVEY,     /* format 2: a pattern as text, for whose streams the status is wanted */
    RECORD_DUE /* format 3: a stream as text, to switch, call silent or expire if it is time */
} wire_record_kind;

enum {
    TICK_HAS_ID = 1,
    TICK_NOW = 2,    /* it came without a time, and `t` is the sender's clock */
    TICK_CONFIRM = 4 /* the sender wants its estimate */
};

/* In a query's number: it changes nothing and may take long, so its answer may come later, in a
 * report of its own whose position is 0. */
#define QUERY_SLOW (UINT64_C(1) << 63)

typedef struct WIRE_PACKED {
    uint8_t kind, flags;
    uint16_t name_size, value_count;
    int64_t t;
} wire_tick_head;

typedef struct WIRE_PACKED {
    uint8_t kind, flags;
    uint16_t name; /* its place among the batch's full ticks */
    int64_t t;
} wire_short_head;

/* Its texts are not terminated, and its values are doubles that may be unaligned. */
typedef struct {
    const char *stream, *source;
    const void *values;
    size_t stream_size, source_size, value_count;
    int64_t t, id;
    uint8_t flags;
} wire_tick;

/* Only the members that its kind has are set. A short tick is read as a RECORD_TICK. */
typedef struct {
    wire_record_kind kind;
    wire_tick tick;
    uint64_t number;
    const char *text;
    bytes_reader blob;
} wire_record;

/* Starts as {0}. */
typedef struct {
    filterd_bytes records, models; /* the first is empty until the batch is begun */
    size_t last_size;              /* the best guess at this batch's */
    bool names_due;
    size_t name_count;
    uint32_t starts[WIRE_MAX_NAMES]; /* of the full ticks, in `records` */
    /* By digest: a guess at a name's place in `starts`, and above that more bits of the digest. */
    uint16_t places[2 * WIRE_MAX_NAMES];
} log_batch_writer;

/* Leaves room for the head, unless that is done. Whatever adds to a batch also begins it. */
void log_batch_begin(log_batch_writer *self);

/* `digest` is that of the stream's name. */
void log_batch_add_tick(log_batch_writer *self, const wire_tick *tick, uint64_t digest);
void log_batch_add(log_batch_writer *self, const wire_record *record); /* any but a tick */
void log_batch_add_model(log_batch_writer *self, const wire_model *model);

static inline bool log_batch_is_full(const log_batch_writer *self)
{
    return self->records.size + self->models.size >= LOG_BATCH_SIZE;
}

/* Returns the batch, which the caller takes over, and empties the writer. It fills in the head's
 * format and size. */
filterd_bytes log_batch_finish(log_batch_writer *self, log_batch_head head);
void log_batch_writer_free(log_batch_writer *self);

/* A head alone, of format 0, stands where JetStream has lost a batch. Its number is the last
 * position that was lost; a filler that lies past that means nothing. */
static inline log_batch_head log_batch_filler(uint64_t last_lost)
{
    return (log_batch_head){.number = last_lost};
}

/* Borrows the message. */
typedef struct {
    log_batch_head head;
    bytes_reader records, models;
    size_t name_count;
    uint16_t place; /* of the last tick's name; or WIRE_MAX_NAMES */
    const wire_tick_head *names[WIRE_MAX_NAMES];
} log_batch_reader;

typedef enum {
    LOG_BATCH_READABLE,
    LOG_BATCH_FILLER,
    LOG_BATCH_MALFORMED,
    LOG_BATCH_LATER_FORMAT
} log_batch_status;

log_batch_status log_batch_open(log_batch_reader *self, bytes_reader message);

/* False at the end, or at a malformed record, which fails `records`. */
bool log_batch_next(log_batch_reader *self, wire_record *out);
