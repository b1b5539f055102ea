/* Estimates and alarms as line protocol. docs/line-protocol.md names the tags and fields. */
#pragma once

#include "proto/json/alarm.h"

/* The field keys of one model's lines. No line has a key twice: InfluxDB would keep only the
 * last. */
typedef struct line_template line_template;

line_template *line_template_new(const filterd_model_info *info);
void line_template_free(line_template *self);

/* Appends a line for each engine that ran, or one without an engine if none did. */
void line_write_estimate(filterd_bytes *out, const line_template *keys, const char *stream,
                         const filterd_estimate *estimate);

void line_write_alarm(filterd_bytes *out, const alarm_notice *notice);
