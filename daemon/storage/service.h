/* The service behind --data: a journal, checkpoints, recovery and replays. */
#pragma once

#include "daemon/server.h"

extern const server_service storage_service;
