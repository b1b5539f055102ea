/* --webhook: every alarm's turning on and off, posted in order to one URL. */
#pragma once

#include "daemon/server.h"

extern const server_service webhook_output;
