#pragma once

#include "daemon/web/http.h"

/* Appends as JSON the one MessagePack value that the daemon itself has put in `packed`. */
void api_json(filterd_bytes *out, const filterd_bytes *packed);

/* Lets go of the requests that wait for the cluster, as the server stops. */
void api_end(http *web);
