/* Who may ask: the checks of Host, Origin and token. Each replies if it refuses. */
#pragma once

#include "daemon/web/http.h"

/* Keeps out web pages from elsewhere, which a browser lets reach a local port. Sets the request's
 * origin where that is one of http_origins. */
bool guard_site(http_request *request);

bool guard_token(http_request *request, access_level needed);
