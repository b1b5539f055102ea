#include "daemon/server.h"

#include <utlist.h>

#include "daemon/base/log.h"

void server_attach(server *self, server_hooks *hooks)
{
    DL_APPEND(self->hooks, hooks);
}

void server_detach(server *self, server_hooks *hooks)
{
    DL_DELETE(self->hooks, hooks);
}

static void tell_pressure(server *self)
{
    for (server_hooks *hooks = self->hooks; hooks; hooks = hooks->next)
        if (hooks->pressure)
            hooks->pressure(hooks->context, server_paused(self));
}

void server_pause(server *self)
{
    if (self->pauses++ == 0)
        tell_pressure(self);
}

void server_resume(server *self)
{
    if (--self->pauses == 0)
        tell_pressure(self);
}

void server_turn(server *self)
{
    hub_flush(self->hub);
    for (server_hooks *hooks = self->hooks, *next; hooks; hooks = next) {
        next = hooks->next;
        if (hooks->turn)
            hooks->turn(hooks->context);
    }
}

bool server_admit_connection(server *self, const char *port)
{
    if (self->stats.connections < self->config->max_connections)
        return true;
    self->stats.connections_refused++;
    log_limited("%s: no room for another connection: max_connections is %zu", port,
                self->config->max_connections);
    return false;
}
