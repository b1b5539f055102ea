/* --mqtt: ticks from the topics that models name. */
#pragma once

#include "daemon/server.h"

extern const server_service mqtt_input;
