#include "clients/filterctl/files/draft.h"

#include <ctype.h>
#include <math.h>

#include "core/base/memory.h"
#include "core/fit/fit.h"
#include "core/model/spec.h"
#include "proto/text/number.h"

#define LINE_WIDTH 100
#define MAX_NAME 60

static const struct {
    const char *name, *meaning;
} params[DRAFT_PARAMS] = {
    [DRAFT_NOISE] = {"noise", "deviation of a reading; min is its rounding"},
    [DRAFT_DRIFT] = {"drift", "how far the level wanders in one time unit"},
    [DRAFT_BEND] = {"bend", "how far the slope does"},
    [DRAFT_MEAN] = {"mean", "to which the level returns"},
    [DRAFT_MEMORY] = {"memory", "time units that this takes"},
    [DRAFT_GAIN] = {"gain", "share of the recent variance that carries on"},
    [DRAFT_WINDOW] = {"window", "time units that count as recent"},
    [DRAFT_PERIOD] = {"period", "of the season, in time units"},
    [DRAFT_CHANGE] = {"change", "how fast the season's shape wanders"},
};

/* The model as formulas; NULL is 0. */
typedef struct {
    const draft *model;
    arena *pool;
    filterd_bytes *out;
    size_t n;
    const char *state[FILTERD_MAX_STATES], *a0[FILTERD_MAX_STATES], *b1[FILTERD_MAX_STATES];
    const char *a1[FILTERD_MAX_STATES][FILTERD_MAX_STATES];
    const char *H[FILTERD_MAX_CHANNELS][FILTERD_MAX_STATES], *R[FILTERD_MAX_CHANNELS];
    const char *mean[FILTERD_MAX_STATES], *variance[FILTERD_MAX_STATES];
} equations;

bool draft_uses(const draft_field *field, draft_param param)
{
    switch (param) {
    case DRAFT_BEND:
        return field->kind == DRAFT_TREND;
    case DRAFT_MEAN:
    case DRAFT_MEMORY:
        return field->kind == DRAFT_REVERTING;
    case DRAFT_GAIN:
    case DRAFT_WINDOW:
        return field->kind == DRAFT_VOLATILITY;
    case DRAFT_PERIOD:
    case DRAFT_CHANGE:
        return field->cycle.harmonics;
    default:
        return true;
    }
}

size_t draft_states(const draft_field *field)
{
    return 1 + (field->kind == DRAFT_TREND) +
           2 * (size_t)__builtin_popcount(field->cycle.harmonics);
}

const char *draft_describe(const draft_field *field, arena *pool)
{
    static const char *const kinds[DRAFT_KINDS] = {"a wandering level", "a trend",
                                                   "a mean-reverting level",
                                                   "a level with path-dependent volatility"};
    const char *kind = kinds[field->kind], *name = field->cycle.name;
    if (!field->cycle.harmonics)
        return kind;
    if (name)
        return arena_printf(pool, "%s and %s %s season", kind, *name == 'h' ? "an" : "a", name);
    return arena_printf(pool, "%s and a season of period %.4g", kind, field->values[DRAFT_PERIOD]);
}

/* `level` in a model of one field and `price_level` among several; never a field's own name. */
static const char *name_of(const equations *e, const draft_field *field, const char *word)
{
    const draft *model = e->model;
    const char *name = model->count == 1 ? word : arena_printf(e->pool, "%s_%s", field->name, word);
    for (size_t i = 0; i < model->count; i++)
        if (strcmp(name, model->fields[i].name) == 0) {
            name = arena_printf(e->pool, "%s_", name);
            i = (size_t)-1;
        }
    return name;
}

static const char *param_of(const equations *e, const draft_field *field, draft_param param)
{
    return name_of(e, field, params[param].name);
}

static const char *number(const equations *e, double value)
{
    char text[FILTERD_NUMBER_SIZE];
    filterd_number_format(value, text);
    return arena_strdup(e->pool, text);
}

static size_t add_state(equations *e, const char *name, const char *b1, const char *variance)
{
    e->state[e->n] = name;
    e->b1[e->n] = b1;
    e->variance[e->n] = variance;
    return e->n++;
}

/* A pair of states that turns k times a period; the first is what a reading sees. */
static void add_harmonic(equations *e, size_t channel, unsigned k)
{
    const draft_field *field = &e->model->fields[channel];
    const char *word = k == 1 ? "season" : arena_printf(e->pool, "season%u", k);
    const char *change = param_of(e, field, DRAFT_CHANGE);
    const char *variance = number(e, fit_round(field->variance, 2));
    size_t i = add_state(e, name_of(e, field, word), change, variance);
    add_state(e, name_of(e, field, arena_printf(e->pool, "%s_ahead", word)), change, variance);
    e->a1[i][i + 1] =
        arena_printf(e->pool, "%u * pi / %s", 2 * k, param_of(e, field, DRAFT_PERIOD));
    e->a1[i + 1][i] = arena_printf(e->pool, "-%s", e->a1[i][i + 1]);
    e->H[channel][i] = "1";
}

static void add_field(equations *e, size_t channel)
{
    const draft_field *field = &e->model->fields[channel];
    const char *drift = param_of(e, field, DRAFT_DRIFT), *memory = param_of(e, field, DRAFT_MEMORY);
    size_t level = add_state(e, name_of(e, field, "level"), drift, "inf");
    e->H[channel][level] = "1";
    e->R[channel] = arena_printf(e->pool, "%s^2", param_of(e, field, DRAFT_NOISE));
    if (field->kind == DRAFT_TREND) {
        add_state(e, name_of(e, field, "slope"), param_of(e, field, DRAFT_BEND), "inf");
        e->a1[level][level + 1] = "1";
    } else if (field->kind == DRAFT_REVERTING) {
        e->mean[level] = param_of(e, field, DRAFT_MEAN);
        e->variance[level] = arena_printf(e->pool, "%s^2 * %s / 2", drift, memory);
        e->a0[level] = arena_printf(e->pool, "%s / %s", e->mean[level], memory);
        e->a1[level][level] = arena_printf(e->pool, "-1 / %s", memory);
    } else if (field->kind == DRAFT_VOLATILITY) {
        e->b1[level] = arena_printf(e->pool, "sqrt(%s^2 + %s * %s)", drift,
                                    param_of(e, field, DRAFT_GAIN), name_of(e, field, "recent"));
    }
    for (unsigned k = 1; k <= SEASON_MAX_HARMONIC; k++)
        if (field->cycle.harmonics >> (k - 1) & 1)
            add_harmonic(e, channel, k);
}

static bool any(const char *const *entries, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (entries[i])
            return true;
    return false;
}

static size_t column_now(const filterd_bytes *out)
{
    const uint8_t *newline = memrchr(out->data, '\n', out->size);
    return (size_t)(out->data + out->size - newline - 1);
}

/* [a, b], with long lines folded under the bracket. */
static void write_list(equations *e, const char *before, const char *const *entries, size_t count,
                       const char *after)
{
    filterd_bytes_printf(e->out, "%s[", before);
    int indent = (int)column_now(e->out);
    for (size_t i = 0; i < count; i++) {
        const char *entry = entries[i] ? entries[i] : "0";
        if (i && column_now(e->out) + strlen(entry) + sizeof ", ]}" > LINE_WIDTH)
            filterd_bytes_printf(e->out, ",\n%*s%s", indent, "", entry);
        else
            filterd_bytes_printf(e->out, "%s%s", i ? ", " : "", entry);
    }
    filterd_bytes_printf(e->out, "]%s\n", after);
}

static void write_diagonal(equations *e, const char *key, const char *const *entries, size_t count)
{
    if (count == 1)
        filterd_bytes_printf(e->out, "  %s: %s\n", key, entries[0]);
    else
        write_list(e, arena_printf(e->pool, "  %s: {diag: ", key), entries, count, "}");
}

static void write_vector(equations *e, const char *key, const char *const *entries)
{
    if (e->n == 1 && entries[0])
        write_diagonal(e, key, entries, 1);
    else if (any(entries, e->n))
        write_list(e, arena_printf(e->pool, "  %s: ", key), entries, e->n, "");
}

static void write_matrix(equations *e, const char *key, const char *(*rows)[FILTERD_MAX_STATES],
                         size_t count)
{
    const char *diagonal[FILTERD_MAX_STATES] = {0};
    bool is_diagonal = count == e->n;
    for (size_t i = 0; i < count; i++) {
        diagonal[i] = rows[i][i];
        is_diagonal &= !any(rows[i], i) && !any(rows[i] + i + 1, e->n - i - 1);
    }
    if (is_diagonal && any(diagonal, count)) {
        write_diagonal(e, key, diagonal, count);
    } else if (!is_diagonal && count == 1) {
        write_list(e, arena_printf(e->pool, "  %s: [", key), rows[0], e->n, "]");
    } else if (!is_diagonal) {
        filterd_bytes_printf(e->out, "  %s:\n", key);
        for (size_t i = 0; i < count; i++)
            write_list(e, "    - ", rows[i], e->n, "");
    }
}

static const char *param_line(const equations *e, const draft_field *field, draft_param param)
{
    const char *name = param_of(e, field, param), *value = number(e, field->values[param]);
    if (param == DRAFT_PERIOD && field->cycle.name)
        return arena_printf(e->pool, "%s: %s", name, value);
    if (param == DRAFT_MEAN)
        return arena_printf(e->pool, "%s: {value: %s, fit: true}", name, value);
    return arena_printf(e->pool, "%s: {value: %s, fit: true, min: %s%s}", name, value,
                        number(e, field->least[param]), param == DRAFT_GAIN ? ", max: 1" : "");
}

/* Each kind of parameter is explained where it first appears. */
static void write_params(equations *e)
{
    const char *lines[FILTERD_MAX_CHANNELS * DRAFT_PARAMS], *meanings[COUNT_OF(lines)];
    bool explained[DRAFT_PARAMS] = {false};
    size_t count = 0, width = 0;
    for (size_t i = 0; i < e->model->count; i++)
        for (draft_param param = 0; param < DRAFT_PARAMS; param++) {
            if (!draft_uses(&e->model->fields[i], param))
                continue;
            lines[count] = param_line(e, &e->model->fields[i], param);
            meanings[count] = explained[param] ? NULL : params[param].meaning;
            width = meanings[count] && strlen(lines[count]) > width ? strlen(lines[count]) : width;
            explained[param] = true;
            count++;
        }
    filterd_bytes_printf(e->out, "params:\n");
    for (size_t i = 0; i < count; i++)
        if (meanings[i])
            filterd_bytes_printf(e->out, "  %-*s  # %s\n", (int)width, lines[i], meanings[i]);
        else
            filterd_bytes_printf(e->out, "  %s\n", lines[i]);
}

static void write_names(equations *e)
{
    const draft *model = e->model;
    const char *fields[FILTERD_MAX_CHANNELS], *heading = "features:\n";
    for (size_t i = 0; i < model->count; i++) {
        fields[i] = model->fields[i].name;
        filterd_bytes_printf(e->out, "# %s: %s, read with noise.\n", fields[i],
                             draft_describe(&model->fields[i], e->pool));
    }
    filterd_bytes_printf(e->out, "format: 1\ntime_unit: %s\n", model->time_unit);
    write_list(e, "fields: ", fields, model->count, "");
    write_list(e, "state: ", e->state, e->n, "");
    write_params(e);
    for (const draft_field *field = model->fields; field < model->fields + model->count; field++)
        if (field->kind == DRAFT_VOLATILITY) {
            filterd_bytes_printf(e->out, "%s  %s: {variance: %s, tau: %s}\n", heading,
                                 name_of(e, field, "recent"), field->name,
                                 param_of(e, field, DRAFT_WINDOW));
            heading = "";
        }
}

static void write_equations(equations *e)
{
    filterd_bytes_printf(e->out, "signal:   # d state = (a0 + a1 state) dt + b1 dW\n");
    write_vector(e, "a0", e->a0);
    write_matrix(e, "a1", e->a1, e->n);
    write_diagonal(e, "b1", e->b1, e->n);
    filterd_bytes_printf(e->out, "samples:  # reading = H state + noise of variance R\n");
    write_matrix(e, "H", e->H, e->model->count);
    write_diagonal(e, "R", e->R, e->model->count);

    size_t diffuse = 0;
    for (size_t i = 0; i < e->n; i++)
        diffuse += strcmp(e->variance[i], "inf") == 0;
    if (diffuse == e->n) {
        filterd_bytes_printf(e->out, "prior: diffuse  # unknown until the first readings\n");
    } else {
        filterd_bytes_printf(e->out, "prior:    # at the first tick%s\n",
                             diffuse ? "; inf is unknown" : "");
        write_vector(e, "mean", e->mean);
        write_diagonal(e, "cov", e->variance, e->n);
    }
    filterd_bytes_printf(e->out, "# gate: {sigmas: 5, recover: 5}  # would skip lone spikes\n");
}

void draft_write(const draft *model, filterd_bytes *out)
{
    arena *pool = arena_new();
    equations *e = arena_alloc(pool, 1, sizeof *e);
    e->model = model;
    e->pool = pool;
    e->out = out;
    for (size_t i = 0; i < model->count; i++)
        add_field(e, i);
    write_names(e);
    write_equations(e);
    arena_free(pool);
}

/* Its letters and digits, so that the column is still found under the new name. */
static const char *identifier(const char *header, arena *pool)
{
    static const char *const reserved = " t clock dt nis pi inf ";
    char name[MAX_NAME + 2];
    size_t length = 0;
    for (const char *c = header; *c && length < MAX_NAME; c++) {
        if (!isalnum((unsigned char)*c))
            continue;
        if (length ? !isalnum((unsigned char)c[-1]) : isdigit((unsigned char)*c))
            name[length++] = '_';
        name[length++] = *c;
    }
    name[length] = 0;
    bool taken = strstr(reserved, arena_printf(pool, " %s ", name));
    return arena_printf(pool, "%s%s", length ? name : "value", taken ? "_" : "");
}

void draft_name_fields(const char *const *headers, size_t count, arena *pool, const char **names)
{
    for (size_t i = 0; i < count; i++) {
        const char *stem = names[i] = identifier(headers[i], pool);
        for (size_t j = 0, suffix = 2; j < i; j++)
            if (strcasecmp(names[j], names[i]) == 0) {
                names[i] = arena_printf(pool, "%s_%zu", stem, suffix++);
                j = (size_t)-1;
            }
    }
}
