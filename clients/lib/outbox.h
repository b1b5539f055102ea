/* Gathers ticks into `ticks` requests, and keeps each until a later `sync` has confirmed it. */
#pragma once

#include "clients/lib/types.h"
#include "core/base/bytes.h"
#include "proto/rpc/frame.h"

/* The daemon describes at most this many refusals in one answer, so no batch is larger. */
#define OUTBOX_BATCH_TICKS 4096

typedef struct outbox outbox;

/* Copies the source. */
outbox *outbox_new(const char *source);
void outbox_free(outbox *box);

/* Whether the open batch could take this tick too, in a frame of at most max_frame bytes. */
bool outbox_fits(const outbox *box, size_t name_size, size_t count, size_t max_frame);
void outbox_add(outbox *box, const char *stream, size_t name_size, int64_t t, const double *values,
                size_t count, int64_t id);

/* Closes the open batch as that request. Returns its frame, or NULL if it was empty. */
const filterd_bytes *outbox_seal(outbox *box, uint32_t request);

/* Bytes in the closed batches. */
size_t outbox_size(const outbox *box);

/* Appends every closed batch, to be sent again. */
void outbox_resend(const outbox *box, filterd_bytes *out);

/* The response's first error whose cause will pass, such as a full disk; or NULL. */
const msgpack_object *outbox_passing_refusal(const rpc_message *response);

/* Counts the ticks that get their final answer for the first time, or that a resend has lost, and
 * reports those refused. False if there are none. An error for the whole batch is the caller's to
 * report. */
bool outbox_answer(outbox *box, const rpc_message *response, const filterd_client_options *handlers,
                   filterd_client_counts *counts);

/* Forgets the batches that were requested before that `sync`. */
void outbox_confirm(outbox *box, uint32_t sync_request, filterd_client_counts *counts);
