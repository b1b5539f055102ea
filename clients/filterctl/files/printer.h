/* Writes estimates to standard output, as JSON lines or as CSV. */
#pragma once

#include "core/base/bytes.h"
#include "core/model/model.h"

/* Starts as {0}, which prints JSON. */
typedef struct estimate_printer {
    bool csv;
    bool judges_silence, silent;  /* the caller does, and says so of the next estimate */
    char hash[FILTERD_HASH_SIZE]; /* of the model that the header was made for */
    filterd_bytes header, line;
} estimate_printer;

/* An accepted tick's estimate. In CSV, a model with other columns gets a new header. */
void printer_add(estimate_printer *printer, const filterd_model_info *info, const char *stream,
                 const filterd_estimate *estimate);

void printer_free(estimate_printer *printer);
