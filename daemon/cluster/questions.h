/* get, forecast, smooth, reset and streams. They go through the log like ticks, so each sees what
 * came before it, and is answered even if the owner changes meanwhile. */
#pragma once

#include "daemon/cluster/cluster.h"

typedef struct questions questions;

questions *questions_new(cluster *owner);

/* After the intake, which ends every wait. */
void questions_free(questions *self);

/* As in backend.h. */
void questions_ask(questions *self, const char *method, msgpack_object_array params,
                   backend_answered *done, void *context);

/* One partition's answer: the result, or with a code the cause. */
void questions_take(questions *self, uint64_t number, rpc_code code, bytes_reader answer);

/* At the owner: runs a question on a partition, and appends its result. */
rpc_code questions_answer(server *view, const char *method, bytes_reader params, filterd_bytes *out,
                          filterd_error *error);
