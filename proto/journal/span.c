#include "proto/journal/span.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "proto/journal/history.h"
#include "proto/journal/index.h"
#include "proto/rpc/names.h"

/* So many ticks before the span are told too, for the feed's pace and the alarms that are on. */
#define LEAD_TICKS 1000

#define UNKNOWN UINT64_MAX /* a position */

/* A block, a run that the index stands for, or a stretch that is lost. */
typedef struct {
    uint64_t begin;
    bool lost;
    journal_index_part content;
} piece;

struct journal_span {
    journal_span_options options;
    const char *only; /* NULL for alarms */
    enum {
        TO_BEGIN,
        SURVEYING,
        TO_REPLAY,
        REPLAYING
    } stage;
    journal_reader reader;
    journal_listing indexed;
    size_t next_indexed; /* the first that is not behind the reader */
    filterd_bytes buffer;

    /* The last sound piece's time, and why those since are lost, if any are. */
    int64_t written;
    bool losing;
    filterd_error loss;

    /* The survey's findings. The listener hears of at least all from `start` to `stop`. */
    uint64_t start, stop;
    bool reached;                 /* the span, so that `start` is final */
    uint64_t lead, ticks_since;   /* the next `start`, once enough ticks have followed it */
    bool needs_replay;            /* or else the records of alarms are all that is wanted */
    char hash[FILTERD_HASH_SIZE]; /* of the stream's model */
    journal_extent extent;        /* of the piece in hand */

    journal_history *history;
    bool introduced;
    bool past, may_revert; /* the last estimate is after the span; and may yet be taken back */
    uint64_t mend;         /* after a loss, where a checkpoint has the true states again */
};

journal_span *journal_span_new(const journal_span_options *options)
{
    journal_span *self = memory_new(1, sizeof *self);
    self->options = *options;
    self->only = options->listener.estimate ? options->pattern : NULL;
    self->needs_replay = self->only != NULL;
    self->reader = journal_reader_open(options->dir, 0, options->end);
    self->mend = UNKNOWN;
    self->written = INT64_MIN;
    return self;
}

void journal_span_free(journal_span *self)
{
    if (!self)
        return;
    journal_history_close(self->history);
    journal_reader_close(&self->reader);
    filterd_bytes_free(&self->buffer);
    free(self->indexed.items);
    free(self);
}

/* Pieces */

static void go_to(journal_span *self, uint64_t position)
{
    self->reader.position = position;
    self->next_indexed = 0;
}

static bool take_from_index(journal_span *self, journal_index_part *out)
{
    uint64_t position = self->reader.position;
    const journal_listing *indexed = &self->indexed;
    while (self->next_indexed < indexed->count && indexed->items[self->next_indexed] < position)
        self->next_indexed++;
    /* A checkpoint takes each stream up at a block of its own, which a part does not mark. */
    return self->next_indexed < indexed->count && indexed->items[self->next_indexed] == position &&
           (!self->history || position >= self->history->checkpoint.end) &&
           journal_index_read(self->options.dir, position, self->only, &self->buffer, out) &&
           (!out->left_out || self->stage == SURVEYING);
}

static bool next_piece(journal_span *self, piece *out, filterd_error *error)
{
    journal_reader *reader = &self->reader;
    *out = (piece){.begin = reader->position};
    if (take_from_index(self, &out->content)) {
        reader->position = out->content.end;
        return true;
    }
    out->content = (journal_index_part){0};
    journal_status status = journal_reader_next(reader, &out->content.records, error);
    if (status == JOURNAL_FAILED)
        return false;
    if (status != JOURNAL_OK)
        journal_reader_pass_damage(reader);
    out->content.end = reader->position;
    out->lost = status != JOURNAL_OK || out->content.records.kind == JOURNAL_BLOCK_GAP;
    if (out->lost && status != JOURNAL_DAMAGED)
        filterd_error_set(error, 0, "positions %" PRIu64 " to %" PRIu64 " of the journal %s",
                          out->begin, reader->position,
                          status == JOURNAL_OK ? "were lost to damage" : "cannot be read");
    return true;
}

/* The first pass */

static void survey_record(void *context, const char *name, const stream_record *record)
{
    journal_span *self = context;
    (void)name;
    if (record->kind == STREAM_NAMED) {
        if (self->only && self->hash[0] && strcmp(self->hash, record->hash) != 0)
            journal_extent_widen(&self->extent, record->at);
        memcpy(self->hash, record->hash, sizeof self->hash);
        return;
    }
    if (!self->only && !self->needs_replay && record->kind != STREAM_ALARM)
        return;
    self->extent.count += record->kind == STREAM_TICK || !self->only;
    journal_extent_widen(&self->extent, record->kind == STREAM_TICK ? record->t : record->at);
    if (record->kind == STREAM_REVERT && record->t != INT64_MAX)
        journal_extent_widen(&self->extent, record->t);
}

static void place(journal_span *self, uint64_t begin, uint64_t end, journal_extent extent)
{
    if (extent.earliest > extent.latest)
        return;
    if (!self->reached && self->ticks_since >= LEAD_TICKS) {
        self->start = self->lead;
        self->lead = begin;
        self->ticks_since = 0;
    }
    self->ticks_since += extent.count;
    self->reached |= extent.latest >= self->options.from;
    if (extent.earliest <= self->options.to)
        self->stop = end;
}

static bool survey(journal_span *self, const piece *next, filterd_error *error)
{
    const journal_index_part *content = &next->content;
    self->needs_replay |= content->records.format < JOURNAL_FORMAT_WITH_ALARMS;
    self->extent = content->left_out ? content->extent : JOURNAL_NO_EXTENT;
    if (!content->left_out &&
        !journal_visit_block(&content->records, self->only, survey_record, self, error))
        return false;
    place(self, next->begin, content->end, self->extent);
    return true;
}

/* The second pass */

static bool wants(void *context, const char *name)
{
    return names_match(((const journal_span *)context)->options.pattern, name);
}

static void on_estimate(void *context, const char *name, const filterd_model *model,
                        const filterd_estimate *estimate)
{
    journal_span *self = context;
    self->past = estimate->t > self->options.to;
    self->options.listener.estimate(self->options.listener.context, name, model, estimate);
}

static void on_change(void *context, const char *name, const stream_record *record)
{
    journal_span *self = context;
    stream_record_kind kind = record->kind;
    if (kind != STREAM_TICK && kind != STREAM_NAMED && kind != STREAM_ALARM)
        self->may_revert = kind == STREAM_KEEP;
    self->past &= kind != STREAM_REVERT;
    self->options.listener.change(self->options.listener.context, name, record);
}

static void on_record(void *context, const char *name, const stream_record *record)
{
    if (record->kind == STREAM_ALARM && wants(context, name))
        on_change(context, name, record);
}

static void on_lost(void *context, const char *cause)
{
    const journal_span_options *options = &((const journal_span *)context)->options;
    options->missing(options->listener.context, INT64_MIN, INT64_MAX, cause);
}

static bool open_history(journal_span *self, filterd_error *error)
{
    journal_history_options options = {
        .dir = self->options.dir,
        .from = self->start,
        .or_oldest = true,
        .listener = {wants, self->only ? on_estimate : NULL, self, .change = on_change},
        .lost = on_lost};
    journal_history_close(self->history);
    self->history = journal_history_open(&options, error);
    if (self->history && (self->stage != REPLAYING || self->history->checkpoint.end > self->start))
        self->start = self->history->checkpoint.end;
    return self->history != NULL;
}

static void introduce(journal_span *self)
{
    if (!self->introduced && self->only)
        stream_replay_tell_alarms(self->history->replay);
    self->introduced = true;
}

static bool replay(journal_span *self, const piece *next, filterd_error *error)
{
    const journal_block *block = &next->content.records;
    bool quiet = next->content.end <= self->start;
    if (!quiet)
        introduce(self);
    if (self->only || block->format < JOURNAL_FORMAT_WITH_ALARMS)
        return !self->history ||
               journal_decode_block(block, self->history->replay, self->only, quiet, error);
    return quiet || journal_visit_block(block, NULL, on_record, self, error);
}

/* Both */

/* The end of the first checkpoint that begins at the position or later. */
static uint64_t next_checkpoint(const char *dir, uint64_t position)
{
    journal_listing all = {0};
    uint64_t end = UNKNOWN;
    journal_list(dir, JOURNAL_CHECKPOINTS, &all, NULL);
    for (size_t i = 0; i < all.count && end == UNKNOWN; i++) {
        journal_summary summary = {0};
        filterd_error ignored; /* opening the history reports what matters */
        if (all.items[i] >= position &&
            journal_checkpoint_inspect(dir, all.items[i], true, &summary, &ignored) == JOURNAL_OK)
            end = summary.end;
        filterd_bytes_free(&summary.models);
    }
    free(all.items);
    return end;
}

/* Nothing is known of lost ticks but when they arrived. */
static void end_loss(journal_span *self, uint64_t position, int64_t time)
{
    if (self->losing && self->only)
        filterd_error_set(
            &self->loss, 0,
            "%s. Up to the next checkpoint, later estimates may differ from those given live",
            self->loss.message);
    if (self->losing && self->stage == SURVEYING)
        place(self, position, position + 1, (journal_extent){0, self->written, time});
    else if (self->losing)
        self->options.missing(self->options.listener.context, self->written, time,
                              self->loss.message);
    self->losing = false;
    self->written = time;
}

static bool read_piece(journal_span *self, filterd_error *error)
{
    piece next;
    if (!next_piece(self, &next, error))
        return false;
    if (next.lost) {
        self->loss = self->losing ? self->loss : *error;
        self->losing = true;
        if (self->history && self->mend == UNKNOWN)
            self->mend = next_checkpoint(self->options.dir, next.content.end);
        return true;
    }
    end_loss(self, next.begin, next.content.records.time);
    return (self->stage == SURVEYING ? survey : replay)(self, &next, error) ||
           filterd_fail(error, 0, "cannot replay the journal at position %" PRIu64 ": %s",
                        next.begin, error->message);
}

static bool begin(journal_span *self, filterd_error *error)
{
    const journal_span_options *options = &self->options;
    journal_listing *segments = &self->reader.segments;
    if (!journal_list(options->dir, JOURNAL_SEGMENTS, segments, error))
        return false;
    journal_list(options->dir, JOURNAL_INDEXES, &self->indexed, NULL);
    go_to(self, segments->count ? segments->items[0] : 0);
    bool whole = self->only && options->from == INT64_MIN && options->to == INT64_MAX;
    self->stop = whole ? options->end : 0;
    self->stage = whole ? TO_REPLAY : SURVEYING;
    return true;
}

static bool begin_replay(journal_span *self, filterd_error *error)
{
    const journal_listing *segments = &self->reader.segments;
    if (self->needs_replay && !open_history(self, error))
        return false;
    uint64_t oldest = segments->count ? segments->items[0] : 0;
    go_to(self, self->history          ? self->history->checkpoint.begin
                : self->start > oldest ? self->start
                                       : oldest);
    self->stage = REPLAYING;
    return true;
}

/* What has been told stays told, and the rest comes from the checkpoint's states. */
static bool mend(journal_span *self, filterd_error *error)
{
    self->start = self->reader.position > self->start ? self->reader.position : self->start;
    self->mend = UNKNOWN;
    return begin_replay(self, error);
}

/* A stream is followed to its first tick after the span, which tells where an outage ended. */
static bool has_read_enough(const journal_span *self)
{
    return self->stage == REPLAYING && self->reader.position >= self->stop &&
           (!self->only || (self->past && !self->may_revert));
}

journal_status journal_span_step(journal_span *self, filterd_error *error)
{
    uint64_t position = self->reader.position;
    bool at_end = position >= self->options.end, ok = true;
    if (self->stage == TO_BEGIN) {
        ok = begin(self, error);
    } else if (self->stage == TO_REPLAY) {
        ok = begin_replay(self, error);
    } else if (!at_end && position >= self->mend) {
        ok = mend(self, error);
    } else if (!at_end && !has_read_enough(self)) {
        ok = read_piece(self, error);
    } else {
        end_loss(self, position, INT64_MAX);
        if (self->stage == REPLAYING) {
            introduce(self);
            return JOURNAL_END;
        }
        self->written = INT64_MIN;
        self->stage = TO_REPLAY;
    }
    return ok ? JOURNAL_OK : JOURNAL_FAILED;
}
