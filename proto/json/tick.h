/* From JSON, or a bare number, to a tick of one model. docs/mqtt.md gives the rules. */
#pragma once

#include "core/model/spec.h"
#include "proto/json/leaves.h"
#include "proto/rpc/errors.h"

typedef struct {
    bool timed;
    int64_t t;
    bool related; /* the JSON has one of the model's fields at least */
    double values[FILTERD_MAX_FIELDS];
} json_tick;

/* A device's payload, in which the model's `json` key finds the fields and the time. */
rpc_code json_tick_of_payload(const json_leaves *leaves, const filterd_spec *spec, json_tick *out,
                              filterd_error *error);

/* A line such as {"stream": "temp.a", "t": 1714557600, "c": 21.5}, whose time is optional. */
rpc_code json_tick_of_line(const json_leaves *leaves, const filterd_spec *spec, json_tick *out,
                           filterd_error *error);

/* A payload that is no object. It is the value of the model's only field without a default. */
rpc_code json_tick_of_bare(const char *payload, size_t size, const filterd_spec *spec,
                           json_tick *out, filterd_error *error);
