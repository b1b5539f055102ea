#include "clients/filterctl/live/remote.h"

const cli_command *const live_commands[] = {
    &live_feed,  &live_tail,     &live_status, &live_reload, &live_get,
    &live_reset, &live_forecast, &live_smooth, &live_bench,  NULL,
};
