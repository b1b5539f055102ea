/* What `history` answers: one stream's estimates over a span, as thinned series and as events.
 * docs/history.md gives the result's keys. One thread uses a summary at a time. */
#pragma once

#include "daemon/hub/pubsub.h"

typedef struct {
    int64_t from, to; /* both included */
    size_t points;    /* the most in a series */
} summary_span;

typedef struct summary summary;

summary *summary_new(summary_span span);
void summary_free(summary *self);

/* Takes the stream's estimates in the order in which they were made. Those outside the span tell it
 * of the alarms that are on, the model, and the feed's pace. After a failure, only free it. */
rpc_code summary_add(summary *self, const filterd_model *model, const filterd_estimate *estimate,
                     filterd_error *error);

/* These two take what happened between estimates, in its place among them. What the estimates have
 * told already, or will, counts once. Of an event only kind, t, seq, alarm and on are read.
 * An alarm at STREAM_LONG_AGO is no event: it was on already. */
void summary_add_event(summary *self, const pubsub_event *event);
void summary_add_reload(summary *self, int64_t t, uint64_t seq, const char *hash);

/* So many misdated ticks, which it has not been given, were taken back. */
void summary_add_taken_back(summary *self, int64_t t, uint64_t seq, uint64_t ticks);

/* The time of the next estimate's own tick, which counts if that is late. */
void summary_date_next(summary *self, int64_t t);

/* After the last estimate: notes an outage that has not ended by `now`. `seen` is when the last
 * tick arrived, since a feed that is only delayed has none. */
void summary_end(summary *self, int64_t now, int64_t seen);

/* Whether it has had any estimate, in the span or not. */
bool summary_has_begun(const summary *self);

/* Whether it has neither a tick nor an event to pack. */
bool summary_is_empty(const summary *self);

/* Appends the result as a MessagePack map. The next result has only what is added after this. */
void summary_pack(summary *self, const char *stream, filterd_bytes *out);

/* Just after that: the most in a series of the next result. No more than the span's. */
void summary_set_points(summary *self, size_t points);

/* As summary_pack, in a map with room for `more` keys that the caller appends. */
void summary_pack_with(summary *self, const char *stream, size_t more, filterd_bytes *out);
