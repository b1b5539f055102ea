/* An alarm's turning on or off, for people and for programs. docs/alarms.md shows the forms. */
#pragma once

#include "core/base/bytes.h"
#include "core/model/model.h"

#define ALARM_ID_SIZE 33
#define ALARM_SUMMARY_SIZE 768

typedef struct {
    const char *stream, *alarm;
    bool on;
    int64_t t;
    uint64_t seq;
    /* The estimate that turned it, or else the stream's latest; NULL if it has none. */
    const filterd_model_info *info;
    const filterd_estimate *estimate;
} alarm_notice;

/* The same for the same notice on any daemon, and after a restart. Returns `id`. */
const char *alarm_id(const alarm_notice *notice, char id[ALARM_ID_SIZE]);

/* Such as "hot is on (c 81.2, level 80.4)". Returns `text`. */
const char *alarm_summary(const alarm_notice *notice, char text[ALARM_SUMMARY_SIZE]);

/* Appends one object, with no newline in it. */
void alarm_write_json(filterd_bytes *out, const alarm_notice *notice);
