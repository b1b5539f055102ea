#include "proto/text/json_rows.h"

#include <stdlib.h>

#include "core/base/arena.h"
#include "core/base/memory.h"
#include "proto/json/leaves.h"
#include "proto/rpc/names.h"
#include "proto/text/csv.h"

#define NO_COLUMN SIZE_MAX

struct json_rows {
    arena *pool;
    json_leaves leaves;
    size_t count;
    char *names[JSON_MAX_LEAVES], *cells[JSON_MAX_LEAVES], empty[1];
    size_t expected_count;
    const char **expected;
    const char *model; /* of the first line that names a stream */
    filterd_error fault;
};

/* Lines tend to keep one order, so the search starts at a guess. */
static size_t find_column(const json_rows *self, const char *name, size_t guess)
{
    for (size_t i = 0; i < self->count; i++)
        if (strcmp(self->names[(guess + i) % self->count], name) == 0)
            return (guess + i) % self->count;
    return NO_COLUMN;
}

json_rows *json_rows_new(const char *text, size_t size, const char *const *expected, size_t count)
{
    const char *at = text, *end = text + size;
    while (at < end && strchr(" \t\r\n\xef\xbb\xbf", *at))
        at++;
    if (at == end || *at != '{')
        return NULL;
    json_rows *self = memory_new(1, sizeof *self);
    self->pool = arena_new();
    self->expected = arena_alloc(self->pool, count, sizeof *expected);
    memcpy(self->expected, expected, count * sizeof *expected);
    self->expected_count = count;
    for (size_t length = 0; at < end; at += length + (at + length < end)) {
        for (length = 0; at + length < end && at[length] != '\n' && at[length] != '\r';)
            length++;
        bool parsed = json_leaves_parse(&self->leaves, at, length, NULL);
        for (size_t i = 0; parsed && i < self->leaves.count && self->count < JSON_MAX_LEAVES; i++)
            if (find_column(self, json_leaf_name(&self->leaves, i), i) == NO_COLUMN)
                self->names[self->count++] =
                    arena_strdup(self->pool, json_leaf_name(&self->leaves, i));
    }
    if (self->count)
        return self;
    json_rows_free(self);
    return NULL;
}

void json_rows_free(json_rows *self)
{
    if (!self)
        return;
    json_leaves_free(&self->leaves);
    arena_free(self->pool);
    free(self);
}

csv_row json_rows_header(const json_rows *self)
{
    return (csv_row){.count = self->count, .cells = (char **)self->names};
}

static bool check_not_expected(const json_rows *self, const char *name, int line,
                               filterd_error *error)
{
    for (size_t i = 0; i < self->expected_count; i++)
        if (strcmp(self->expected[i], name) == 0)
            return filterd_fail(error, line,
                                "'%s' first appears here, too late to be a column; give it in the "
                                "first line too, as null",
                                name);
    return true;
}

static bool check_model(json_rows *self, const char *stream, int line, filterd_error *error)
{
    int size = (int)strcspn(stream, ".") + 1;
    if (!self->model)
        self->model = arena_printf(self->pool, "%.*s", size, stream);
    return !strncmp(self->model, stream, (size_t)size) ||
           filterd_fail(error, line,
                        "the lines are for several models, %s* and %.*s*; pick one's with grep",
                        self->model, size, stream);
}

bool json_rows_read(json_rows *self, const char *line, size_t size, csv_row *row,
                    filterd_error *error)
{
    for (size_t i = 0; i < self->count; i++)
        self->cells[i] = self->empty;
    *row = (csv_row){.line = row->line, .count = self->count, .cells = self->cells};
    bool parsed = json_leaves_parse(&self->leaves, line, size, &self->fault);
    const char *stream = parsed ? json_leaves_find(&self->leaves, JSON_ROWS_STREAM) : NULL;
    if (!parsed || (stream && !names_check_stream(stream, strlen(stream), &self->fault))) {
        row->fault = self->fault.message;
        return true;
    }
    if (stream && !check_model(self, stream, row->line, error))
        return false;
    for (size_t i = 0; i < self->leaves.count; i++) {
        const char *name = json_leaf_name(&self->leaves, i),
                   *text = json_leaf_text(&self->leaves, i);
        size_t column = find_column(self, name, i);
        if (column != NO_COLUMN)
            self->cells[column] = (char *)(text == stream ? text + strlen(self->model) : text);
        else if (!check_not_expected(self, name, row->line, error))
            return false;
    }
    return true;
}
