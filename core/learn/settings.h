/* Reads a model's training settings, such as `filterformer: {window: 4}`, by a table. */
#pragma once

#include "core/base/error.h"
#include "core/model/spec.h"

#define SETTING_MAX_ITEMS 8

typedef struct {
    size_t count, items[SETTING_MAX_ITEMS];
} setting_list;

typedef enum {
    SETTING_COUNT,    /* size_t in [min, max] */
    SETTING_COUNTS,   /* setting_list of one or more of those */
    SETTING_NUMBER,   /* double in [min, max] */
    SETTING_DURATION, /* double, above 0, in the model's time unit; written 4 or 250ms */
    SETTING_CHOICE,   /* size_t: an index into choices */
} setting_kind;

typedef struct {
    const char *name;
    setting_kind kind;
    void *value; /* left alone where the model does not name the setting */
    double min, max;
    const char *const *choices; /* ends with NULL */
} setting;

/* section names the settings in errors, which have a line but no file. An unknown name is one. */
bool settings_read(const filterd_pairs *given, const char *section, int64_t time_unit,
                   const setting *table, size_t count, filterd_error *error);
