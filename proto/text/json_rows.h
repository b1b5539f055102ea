/* JSON lines as the rows of a table, with a column for each name that the first lines have. */
#pragma once

#include <stddef.h>

#include "core/base/error.h"

/* The column that gives each line's stream as MODEL.KEY. Its cells are the keys. */
#define JSON_ROWS_STREAM "stream"

typedef struct json_rows json_rows;
struct csv_row;

/* NULL unless the text begins with a brace and has a line that is an object. It borrows the
 * `expected` names, which must not first appear after this text. */
json_rows *json_rows_new(const char *text, size_t size, const char *const *expected, size_t count);
void json_rows_free(json_rows *self);

struct csv_row json_rows_header(const json_rows *self);

/* Sets the row's cells, which last until the next call; for a line that cannot be read they are
 * empty, and the row has a fault. False if the file cannot be read on. */
bool json_rows_read(json_rows *self, const char *line, size_t size, struct csv_row *row,
                    filterd_error *error);
