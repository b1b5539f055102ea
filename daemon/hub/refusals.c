#include "daemon/hub/refusals.h"

static refusal_row *row_for(refusal_table *self, const char name[NAMES_QUOTE_SIZE], rpc_code code)
{
    refusal_row *oldest = self->rows;
    for (refusal_row *row = self->rows; row < self->rows + self->count; row++) {
        if (row->code == code && strcmp(row->name, name) == 0)
            return row;
        oldest = row->last < oldest->last ? row : oldest;
    }
    refusal_row *row = self->count < REFUSALS_KEPT ? &self->rows[self->count++] : oldest;
    memcpy(row->name, name, sizeof row->name);
    row->code = code;
    row->count = 0;
    return row;
}

void refusals_add(refusal_table *self, const char *name, size_t size, rpc_code code,
                  const char *cause, int64_t now)
{
    char quoted[NAMES_QUOTE_SIZE] = "";
    refusal_row *row = row_for(self, name ? names_quote(name, size, quoted) : quoted, code);
    row->count++;
    row->last = now;
    filterd_error_set(&row->example, 0, "%s", cause ? cause : "");
}
