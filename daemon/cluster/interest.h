/* Tells every partition which streams this daemon's subscribers want. The list goes through the
 * logs, so whoever owns a partition, or replays it, reports the same estimates. */
#pragma once

#include "daemon/cluster/cluster.h"

typedef struct interest interest;

interest *interest_new(cluster *owner);
void interest_free(interest *self);

/* As in backend.h. The list is queued before they return. */
void interest_want(interest *self, const char *text);
void interest_survey(interest *self, const char *text);

/* New subscriptions count at once; ended ones within half a minute. */
void interest_turn(interest *self);

/* Sends the list again, to a partition that has forgotten it. */
void interest_repeat(interest *self, size_t partition);

/* Sends an empty list, and no other after it. */
void interest_withdraw(interest *self);
