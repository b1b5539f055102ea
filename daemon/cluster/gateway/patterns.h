/* Tells every partition which streams this daemon's subscribers want. The list of patterns goes
 * through the logs, so whoever owns a partition reports the same estimates. */
#pragma once

#include "daemon/cluster/node.h"

typedef struct patterns patterns;

patterns *patterns_new(cluster *node);
void patterns_free(patterns *self);

/* As `watch` of the back end. The list is queued before it returns. */
void patterns_watch(patterns *self, const char *text, bool survey);

/* Follows the hub's subscriptions. New ones count at once; ended ones within half a minute. */
void patterns_turn(patterns *self);

/* Sends the list as it is, to one partition or ROUTER_ALL. */
void patterns_send(patterns *self, size_t partition);

/* Sends an empty list, and no other after it. */
void patterns_withdraw(patterns *self);
