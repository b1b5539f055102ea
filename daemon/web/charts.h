/* How the dashboard should show a model's streams. */
#pragma once

#include "core/base/bytes.h"
#include "core/model/model.h"

/* The number that stands for a stream. */
typedef struct {
    char hash[FILTERD_HASH_SIZE]; /* of the model */
    const char *name;             /* lives as long as the model */
    size_t place;                 /* in an estimate's values */
} charts_headline;

charts_headline charts_find_headline(const filterd_model *model);

/* Appends the keys of /api/charts that describe the model, without braces. */
void charts_write_hints(filterd_bytes *out, const filterd_model *model);
