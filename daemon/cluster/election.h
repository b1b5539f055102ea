/* Picks one of the daemons that ask for a job which only one may do: the one that has run longest.
 * Each says that it is a candidate several times a lease. */
#pragma once

#include "daemon/cluster/node.h"

typedef struct election election;

/* Stands as a candidate. */
election *election_new(cluster *node);
void election_free(election *self);

bool election_is_won(const election *self);
