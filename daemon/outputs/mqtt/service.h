/* --mqtt-publish: estimates and alarms back to the broker. */
#pragma once

#include "daemon/server.h"

extern const server_service mqtt_output;
