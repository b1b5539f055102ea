/* `subscribe` with `from`, out of the data directory. */
#pragma once

#include "daemon/storage/recorder.h"
#include "daemon/storage/retention.h"

/* The replays under way. The last two members start as 0. */
typedef struct {
    server *host;
    recorder *journal;
    const retention *retention;
    struct replay *first;
    size_t running; /* the others wait */
} replay_set;

/* As `replay` in backend.h. */
rpc_code replays_begin(replay_set *all, pubsub_subscription *subscription, uint64_t cursor,
                       filterd_error *error);

void replays_end_all(replay_set *all);
size_t replays_count(const replay_set *all);
