/* libfilterd: the filters to embed in a program, and a client of the daemon.
 *
 *     cc program.c $(pkg-config --cflags --libs filterd)
 *
 * The library exports the functions that the headers below declare, and no others. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#ifdef __cplusplus
#ifndef _Static_assert
#define _Static_assert static_assert
#endif
extern "C" {
#endif

#include "clients/lib/binding.h"
#include "clients/lib/client.h"
#include "core/engine/engine.h"
#include "proto/model/load.h"
#include "proto/text/json.h"
#include "proto/text/recording.h"

#ifdef __cplusplus
}
#endif
