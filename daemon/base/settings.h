/* The table of settings, from which flags, file keys, defaults and --help all follow. */
#pragma once

#include "daemon/base/config.h"

typedef enum {
    SETTING_TEXT,
    SETTING_PATH, /* text; in the config file, relative to that file */
    SETTING_SWITCH,
    SETTING_COUNT,
    SETTING_SIZE,
    SETTING_DURATION
} setting_kind;

typedef struct {
    const char *key;
    size_t offset; /* in config */
    setting_kind kind;
    const char *placeholder, *initial; /* either may be NULL */
    const char *help;
    size_t least, most; /* of a count or size; a `most` of 0 sets no bound */
} setting;

extern const setting settings_table[];
extern const size_t settings_count;

/* Dashes count as underscores. NULL, and an error that suggests a near one, if there is none. */
const setting *settings_find(const char *key, size_t size, filterd_error *error);

/* Parses and stores one value. The error does not name the setting. */
bool settings_assign(config *settings, const setting *which, const char *text,
                     filterd_error *error);

void settings_print_help(void);

/* In any letter case. The words end with NULL. */
bool settings_is_one_of(const char *text, const char *const *words);
