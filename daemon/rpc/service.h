/* The MessagePack-RPC port. */
#pragma once

#include "daemon/server.h"

extern const server_service rpc_service;
