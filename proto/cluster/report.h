/* A report: what one position of a partition's log gave, for one daemon. It is a report_head,
 * items, and then the models that its estimates are of. One whose position is 0 is of no batch: it
 * has a slow query's answer, or some of a survey's statuses. */
#pragma once

#include "proto/cluster/wire.h"

typedef struct WIRE_PACKED {
    uint32_t partition, models_size;
    uint64_t items_size;
    uint64_t position, previous; /* the latter, of the partition's last report to that session */
    uint64_t batch;              /* the number of the session's own batch at the position; or 0 */
} report_head;

/* An item's first byte. Its struct below begins with that byte, and the rest follows the struct.
 * These numbers are stored. */
typedef enum {
    REPORT_ESTIMATE = 1,   /* for subscribers: the name, a NUL, the values */
    REPORT_CONFIRMATION,   /* the same, for the tick's sender */
    REPORT_REFUSAL,        /* the stream and the cause as text */
    REPORT_EVENT,          /* the stream and the alarm as text */
    REPORT_ANSWER,         /* a query's result, or with a code the cause, as a blob */
    REPORT_GAP,            /* estimates before this one may be missing or wrong */
    REPORT_SHORT_ESTIMATE, /* format 2: the values */
    REPORT_BARE_STATUS,    /* format 2: a status that ends after `w2`; it is only read */
    REPORT_STATUS          /* format 3: the stream as text, its last values, if any, as a blob */
} report_kind;

typedef struct WIRE_PACKED {
    uint8_t kind, engines;
    uint16_t name_size, model; /* the latter: its place in the report */
    uint32_t tick;             /* of a confirmation: its place in the batch */
    uint32_t flags;
    uint64_t seq, alarms;
    int64_t t;
} report_estimate;

/* The bytes of an estimate's values. Before format 3 they end with the outputs. */
static inline size_t report_values_size(const filterd_model *model, uint64_t format)
{
    const filterd_model_info *info = filterd_model_describe(model);
    return (format < 3 ? info->width : info->layout.size) * sizeof(double);
}

/* Its seq follows the stream's last, and the rest is as in the full estimate. */
typedef struct WIRE_PACKED {
    uint8_t kind;
    uint16_t name; /* its place among the report's full estimates */
    int64_t t;
} report_short_estimate;

typedef struct WIRE_PACKED {
    uint8_t kind, code, has_id;
    uint32_t tick;
    int64_t t, id;
} report_refusal;

typedef struct WIRE_PACKED {
    uint8_t kind, event, on;
    uint64_t seq;
    int64_t t;
} report_event;

typedef struct WIRE_PACKED {
    uint8_t kind;
    uint64_t query, code;
} report_answer;

/* A report of nothing but an answer, up to the bytes of its blob. */
typedef struct WIRE_PACKED {
    report_head head;
    report_answer answer;
    uint32_t size;
} report_answer_head;

static inline report_answer_head report_head_of_answer(size_t from, report_answer answer,
                                                       size_t size)
{
    size_t items_size = sizeof(report_answer_head) - sizeof(report_head) + size;
    return (report_answer_head){
        {.partition = (uint32_t)from, .items_size = items_size}, answer, (uint32_t)size};
}

/* The daemon's stream_health. Checkpoints store it too. */
typedef struct WIRE_PACKED {
    float nis, w2, gated, pace;
    uint8_t scored, compared, blank, refused;
    int64_t older, newer;
    uint32_t since_older, since_newer;
} report_health;

typedef struct WIRE_PACKED {
    uint8_t kind, engines, silent;
    uint16_t model;
    uint32_t flags;
    uint64_t seq, alarms;
    int64_t t, seen;
    report_health health;
} report_status;

/* Only the members that its kind has are set. A short estimate is read as a REPORT_ESTIMATE,
 * and a bare status as a REPORT_STATUS. */
typedef struct {
    union {
        uint8_t kind;
        report_estimate estimate;
        report_refusal refusal;
        report_event event;
        report_answer answer;
        report_status status;
    };
    const char *stream, *text; /* terminated */
    bytes_reader data;         /* the values or the blob */
} report_item;

/* Starts as {0}. */
typedef struct {
    filterd_bytes parcel; /* reports, one after another */
    size_t start;         /* of the one that is being written */
    size_t name_count;
    struct {
        const char *stream;
        size_t start; /* of a full estimate in the parcel */
        uint64_t seq; /* of the stream's last */
    } names[WIRE_MAX_NAMES];
    uint16_t places[2 * WIRE_MAX_NAMES]; /* by a name's address: a guess at its place in `names` */
} report_writer;

void report_begin(report_writer *self);

/* An estimate is written short where it can be. */
void report_add(report_writer *self, const report_item *item);

/* Fills in the head's sizes. `models` is a run of wire_put_model. */
void report_finish(report_writer *self, report_head head, bytes_reader models);

/* Borrows the bytes. */
typedef struct {
    report_head head;
    bytes_reader items, models;

    /* The caller sets these before the first item: the bytes of values for each of `models`. */
    const size_t *values_sizes;
    size_t model_count;

    size_t name_count;
    uint16_t place; /* of the last estimate's name; or WIRE_MAX_NAMES */
    struct {
        const report_estimate *first;
        uint64_t seq; /* of the last */
    } names[WIRE_MAX_NAMES];
} report_reader;

/* Takes one report off the input. False if it is malformed. */
bool report_open(report_reader *self, bytes_reader *in);

/* False at the end, or at a malformed item, which fails `items`. */
bool report_next(report_reader *self, report_item *out);
