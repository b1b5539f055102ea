#include "daemon/cluster/election.h"

#include <inttypes.h>

#include "daemon/cluster/members.h"

#define CALLS_PER_LEASE 8

/* A call is text that sorts by age: the time of the daemon's start, and its session. An empty one
 * says that the winner has left. */
struct election {
    cluster *node;
    nats_subscription calls;
    char call[40];
    uint64_t next_call;
    uint64_t wins_at; /* by the members' clock, which stands still while nobody can be heard */
};

/* Long enough to hear any other candidate. */
static void listen_briefly(election *self)
{
    self->wins_at = members_clock(self->node->members) + self->node->lease_ms / 2;
}

static void on_call(void *context, natsMsg *message)
{
    election *self = context;
    if (!natsMsg_GetDataLength(message))
        listen_briefly(self);
    else if (strcmp(natsMsg_GetData(message), self->call) < 0)
        self->wins_at = members_clock(self->node->members) + self->node->lease_ms;
    natsMsg_Destroy(message);
}

static void on_poll(void *context)
{
    election *self = context;
    if (cluster_now(self->node) < self->next_call)
        return;
    self->next_call = cluster_now(self->node) + self->node->lease_ms / CALLS_PER_LEASE;
    nats_client_publish(self->node->client, self->calls.subject, NULL, self->call,
                        strlen(self->call));
}

election *election_new(cluster *node)
{
    election *self = memory_new(1, sizeof *self);
    char subject[NATS_SUBJECT_SIZE];
    *self = (election){.node = node,
                       .calls = {.context = self, .on_message = on_call, .on_poll = on_poll}};
    snprintf(self->call, sizeof self->call, "%016" PRIx64 "%016" PRIx64,
             (uint64_t)node->host->stats.started, node->session);
    nats_client_subscribe(node->client, &self->calls,
                          jetstream_subject(&node->store, subject, "election"));
    listen_briefly(self);
    return self;
}

void election_free(election *self)
{
    if (!self)
        return;
    if (election_is_won(self))
        nats_client_publish(self->node->client, self->calls.subject, NULL, NULL, 0);
    nats_client_unsubscribe(self->node->client, &self->calls);
    free(self);
}

/* One that is cut off gives way, since the others may have chosen anew. */
bool election_is_won(const election *self)
{
    const members *all = self->node->members;
    return members_clock(all) >= self->wins_at && !members_are_cut_off(all);
}
