/* A stream's health, as checkpoints and surveys carry it. */
#pragma once

#include "daemon/hub/health.h"
#include "proto/cluster/report.h"

#define HEALTH_CARRIED(of)                                                                         \
    .nis = (of)->nis, .w2 = (of)->w2, .gated = (of)->gated, .pace = (of)->pace,                    \
    .scored = (of)->scored, .compared = (of)->compared, .blank = (of)->blank,                      \
    .refused = (of)->refused, .older = (of)->older, .newer = (of)->newer,                          \
    .since_older = (of)->since_older, .since_newer = (of)->since_newer

static inline report_health health_to_wire(const stream_health *health)
{
    return (report_health){HEALTH_CARRIED(health)};
}

static inline stream_health health_from_wire(const report_health *wire)
{
    return (stream_health){HEALTH_CARRIED(wire),
                           .troubled = wire->gated > 0 || wire->blank || wire->refused};
}
