#include "proto/json/leaves.h"

#include <stdio.h>
#include <yajl/yajl_parse.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Where a leaf's name lies in `text`. Its own text follows the name's NUL. */
typedef struct {
    uint32_t start, name_size;
} place;

/* The callbacks return 0, with the error set, to end the parse. */
typedef struct {
    json_leaves *out;
    filterd_error *error;
    char name[JSON_MAX_NAME];
    size_t name_size, depth;
    struct {
        size_t name_size;
        int next_index; /* -1 in an object */
    } open[JSON_MAX_DEPTH];
} parser;

/* A NUL inside a string would cut it short, so it becomes a question mark. */
static void copy_text(char *to, const void *from, size_t size)
{
    memcpy(to, from, size);
    for (char *nul = to; (nul = memchr(nul, 0, size - (size_t)(nul - to)));)
        *nul = '?';
}

static int on_key(void *context, const unsigned char *key, size_t size)
{
    parser *self = context;
    size_t at = self->open[self->depth - 1].name_size;
    if (at + 1 + size > JSON_MAX_NAME)
        return filterd_fail(self->error, 0, "a name in the JSON has over %d bytes", JSON_MAX_NAME);
    if (self->depth > 1)
        self->name[at++] = '.';
    copy_text(self->name + at, key, size);
    self->name_size = at + size;
    return true;
}

/* An array's items are named by their index. */
static bool begin_value(parser *self)
{
    if (!self->depth)
        return filterd_fail(self->error, 0, "the JSON is not an object in braces");
    int *index = &self->open[self->depth - 1].next_index;
    char digits[16];
    return *index < 0 || on_key(self, (unsigned char *)digits,
                                (size_t)snprintf(digits, sizeof digits, "%d", (*index)++));
}

static int on_text(void *context, const char *text, size_t size)
{
    parser *self = context;
    json_leaves *out = self->out;
    if (!begin_value(self))
        return false;
    if (out->count == JSON_MAX_LEAVES)
        return filterd_fail(self->error, 0, "the JSON has over %d values", JSON_MAX_LEAVES);
    place added = {(uint32_t)out->text.size, (uint32_t)self->name_size};
    filterd_bytes_append(&out->places, &added, sizeof added);
    char *end = (char *)filterd_bytes_reserve(&out->text, self->name_size + size + 2);
    if (!end || out->places.failed)
        return filterd_fail(self->error, 0, "out of memory");
    end = mempcpy(end, self->name, self->name_size);
    *end++ = '\0';
    copy_text(end, text, size);
    end[size] = '\0';
    out->text.size += self->name_size + size + 2;
    out->count++;
    return true;
}

static int on_string(void *context, const unsigned char *text, size_t size)
{
    return on_text(context, (const char *)text, size);
}

static int on_null(void *context)
{
    return on_text(context, "", 0);
}

static int on_boolean(void *context, int value)
{
    return on_text(context, value ? "1" : "0", 1);
}

static bool descend(parser *self, int first_index)
{
    if (self->depth == JSON_MAX_DEPTH)
        return filterd_fail(self->error, 0, "the JSON is nested over %d deep", JSON_MAX_DEPTH);
    self->open[self->depth].name_size = self->name_size;
    self->open[self->depth++].next_index = first_index;
    return true;
}

static int on_object(void *context)
{
    parser *self = context;
    return (!self->depth || begin_value(self)) && descend(self, -1);
}

static int on_array(void *context)
{
    return begin_value(context) && descend(context, 0);
}

static int on_end(void *context)
{
    ((parser *)context)->depth--;
    return true;
}

bool json_leaves_parse(json_leaves *self, const void *data, size_t size, filterd_error *error)
{
    static const yajl_callbacks callbacks = {.yajl_null = on_null,
                                             .yajl_boolean = on_boolean,
                                             .yajl_number = on_text,
                                             .yajl_string = on_string,
                                             .yajl_start_map = on_object,
                                             .yajl_map_key = on_key,
                                             .yajl_end_map = on_end,
                                             .yajl_start_array = on_array,
                                             .yajl_end_array = on_end};
    self->count = self->places.size = self->text.size = 0;
    self->places.failed = false;
    if (size > JSON_MAX_BYTES)
        return filterd_fail(error, 0, "the JSON has %zu bytes, and the most is %d", size,
                            JSON_MAX_BYTES);
    size_t skip = size >= 3 && !memcmp(data, BYTE_ORDER_MARK, 3) ? 3 : 0;
    parser state; /* too large to clear for each message */
    state.out = self;
    state.error = error;
    state.name_size = state.depth = 0;
    yajl_handle handle = yajl_alloc(&callbacks, NULL, &state);
    yajl_config(handle, yajl_dont_validate_strings, 1); /* devices write °C in Latin-1 */
    yajl_status status = yajl_parse(handle, (const unsigned char *)data + skip, size - skip);
    if (status == yajl_status_ok)
        status = yajl_complete_parse(handle);
    if (status == yajl_status_error) {
        char *cause = (char *)yajl_get_error(handle, 0, NULL, 0);
        filterd_error_set(error, 0, "invalid JSON (%.*s)", (int)strcspn(cause, ".\n"), cause);
        yajl_free_error(handle, (unsigned char *)cause);
    }
    yajl_free(handle);
    return status == yajl_status_ok;
}

void json_leaves_free(json_leaves *self)
{
    filterd_bytes_free(&self->places);
    filterd_bytes_free(&self->text);
}

static const place *place_of(const json_leaves *self, size_t index)
{
    return (const place *)self->places.data + index;
}

const char *json_leaf_name(const json_leaves *self, size_t index)
{
    return (const char *)self->text.data + place_of(self, index)->start;
}

const char *json_leaf_text(const json_leaves *self, size_t index)
{
    return json_leaf_name(self, index) + place_of(self, index)->name_size + 1;
}

const char *json_leaves_find(const json_leaves *self, const char *name)
{
    size_t size = strlen(name);
    for (size_t i = self->count; i-- > 0;)
        if (place_of(self, i)->name_size == size && !memcmp(json_leaf_name(self, i), name, size))
            return json_leaf_text(self, i);
    return NULL;
}
