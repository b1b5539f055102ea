/* Notices when JetStream has lost what it acknowledged, and makes it fit to go on.
 *
 * A NATS server that loses unsynced writes gives their positions out again, and readers who are
 * past those would skip the new messages. So after a reconnection or a refusal, a daemon sends
 * nothing to a log until it has heard from the owner how far that has got, and has filled the log
 * up to there. It then sends its unanswered batches again. An owner that has lived through the loss
 * still has the lost ticks in its state, and stores a checkpoint. */
#pragma once

#include "daemon/cluster/node.h"

typedef struct recovery recovery;

recovery *recovery_new(cluster *node);
void recovery_free(recovery *self);

/* Must follow each poll of the client, before anything is sent. */
void recovery_turn(recovery *self);
