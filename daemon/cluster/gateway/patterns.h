/* Tells every partition which streams this daemon's subscribers want. The list of patterns goes
 * through the logs, so whoever owns a partition reports the same estimates. */
#pragma once

#include "daemon/cluster/node.h"

typedef struct patterns patterns;

patterns *patterns_new(cluster *node);
void patterns_free(patterns *self);

/* As `watch` of the back end. The list is queued before it returns. */
void patterns_watch(patterns *self, const char *text, bool survey);

/* Follows the hub's subscriptions. New ones count at once; ended ones within half a minute, and
 * their mirrors are then dropped. True if that was still under way at the deadline. */
bool patterns_turn(patterns *self, int64_t deadline);

/* Sends a partition's list as it is. */
void patterns_send(patterns *self, size_t partition);

/* Sends empty lists, and no others after them. */
void patterns_withdraw(patterns *self);
