/* The back end of a daemon without --data or --nats: its own hub runs the streams. */
#pragma once

#include "daemon/server.h"

extern const backend local_backend;
