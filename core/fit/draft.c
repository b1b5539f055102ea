#include "core/fit/draft.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#define MAX_NAME 60
#define GIVEN 1 /* a line number: in a spec, 0 means that the thing is left out */

static const struct {
    const char *name, *note;
} params[DRAFT_PARAMS] = {
    [DRAFT_NOISE] = {"noise", "deviation of a reading; min is its rounding"},
    [DRAFT_DRIFT] = {"drift", "how far the level wanders in one time unit"},
    [DRAFT_BEND] = {"bend", "how far the slope does"},
    [DRAFT_MEAN] = {"mean", "to which the level returns"},
    [DRAFT_SWAY] = {"sway", "usual size of a swing"},
    [DRAFT_MEMORY] = {"memory", "time units in which a departure fades"},
    [DRAFT_GAIN] = {"gain", "share of the recent variance that carries on"},
    [DRAFT_WINDOW] = {"window", "time units that count as recent"},
    [DRAFT_PERIOD] = {"period", "of the season, in time units"},
    [DRAFT_CHANGE] = {"change", "how fast the season's shape wanders"},
};

/* The equations while they are gathered. Each entry is a formula, or NULL for 0. */
typedef struct {
    draft_model model;
    arena *pool;
    const draft_field *fields;
    size_t count, n; /* fields, and states so far */
    bool noted[DRAFT_PARAMS];
    const char *state[FILTERD_MAX_STATES], *a0[FILTERD_MAX_STATES], *b1[FILTERD_MAX_STATES];
    const char *a1[FILTERD_MAX_STATES][FILTERD_MAX_STATES];
    const char *H[FILTERD_MAX_CHANNELS][FILTERD_MAX_STATES], *R[FILTERD_MAX_CHANNELS];
    const char *mean[FILTERD_MAX_STATES], *variance[FILTERD_MAX_STATES];
} builder;

bool draft_uses(const draft_field *field, draft_param param)
{
    switch (param) {
    case DRAFT_BEND:
        return field->kind == DRAFT_TREND;
    case DRAFT_MEAN:
        return field->kind == DRAFT_REVERTING;
    case DRAFT_SWAY:
        return field->kind == DRAFT_SWINGING;
    case DRAFT_MEMORY:
        return field->kind == DRAFT_REVERTING || field->kind == DRAFT_SWINGING;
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
    return 1 + (field->kind == DRAFT_TREND || field->kind == DRAFT_SWINGING) +
           2 * (size_t)__builtin_popcount(field->cycle.harmonics);
}

const char *draft_describe(const draft_field *field, arena *pool)
{
    static const char *const kinds[DRAFT_KINDS] = {
        "a wandering level", "a trend", "a mean-reverting level", "a level with passing swings",
        "a level with path-dependent volatility"};
    const char *kind = kinds[field->kind], *name = field->cycle.name;
    if (!field->cycle.harmonics)
        return kind;
    if (name)
        return arena_printf(pool, "%s and %s %s season", kind, *name == 'h' ? "an" : "a", name);
    return arena_printf(pool, "%s and a season of period %.4g", kind, field->values[DRAFT_PERIOD]);
}

/* `level` in a model of one field and `price_level` among several; never a field's own name. */
static const char *name_of(const builder *b, const draft_field *field, const char *word)
{
    const char *name = b->count == 1 ? word : arena_printf(b->pool, "%s_%s", field->name, word);
    for (size_t i = 0; i < b->count; i++)
        if (strcmp(name, b->fields[i].name) == 0) {
            name = arena_printf(b->pool, "%s_", name);
            i = (size_t)-1;
        }
    return name;
}

static const char *param_of(const builder *b, const draft_field *field, draft_param param)
{
    return name_of(b, field, params[param].name);
}

static void add_param(builder *b, const draft_field *field, draft_param param)
{
    filterd_spec *spec = b->model.spec;
    bool fit = param != DRAFT_PERIOD || !field->cycle.name;
    b->model.param_notes[spec->param_count] = b->noted[param] ? NULL : params[param].note;
    b->noted[param] = true;
    spec->params[spec->param_count++] =
        (filterd_param){.name = {param_of(b, field, param), GIVEN},
                        .value = field->values[param],
                        .min = fit && param != DRAFT_MEAN ? field->least[param] : -INFINITY,
                        .max = param == DRAFT_GAIN ? 1 : INFINITY,
                        .fit = fit};
}

/* With its volatility b1, and its variance at the first tick. */
static size_t add_state(builder *b, const char *name, const char *b1, const char *variance)
{
    b->state[b->n] = name;
    b->b1[b->n] = b1;
    b->variance[b->n] = variance;
    return b->n++;
}

/* A pair of states that turns k times a period; the first is what a reading sees. */
static void add_harmonic(builder *b, size_t channel, unsigned k)
{
    const draft_field *field = &b->fields[channel];
    const char *word = k == 1 ? "season" : arena_printf(b->pool, "season%u", k);
    const char *change = param_of(b, field, DRAFT_CHANGE);
    const char *variance = arena_printf(b->pool, "%.2g", field->variance);
    size_t i = add_state(b, name_of(b, field, word), change, variance);
    add_state(b, name_of(b, field, arena_printf(b->pool, "%s_ahead", word)), change, variance);
    b->a1[i][i + 1] =
        arena_printf(b->pool, "%u * pi / %s", 2 * k, param_of(b, field, DRAFT_PERIOD));
    b->a1[i + 1][i] = arena_printf(b->pool, "-%s", b->a1[i][i + 1]);
    b->H[channel][i] = "1";
}

static void add_field(builder *b, size_t channel)
{
    const draft_field *field = &b->fields[channel];
    filterd_spec *spec = b->model.spec;
    spec->fields.items[channel] = (filterd_text){arena_strdup(b->pool, field->name), GIVEN};
    b->model.field_notes[channel] = draft_describe(field, b->pool);
    for (draft_param param = 0; param < DRAFT_PARAMS; param++)
        if (draft_uses(field, param))
            add_param(b, field, param);

    const char *drift = param_of(b, field, DRAFT_DRIFT), *memory = param_of(b, field, DRAFT_MEMORY);
    size_t level = add_state(b, name_of(b, field, "level"), drift, "inf");
    b->H[channel][level] = "1";
    b->R[channel] = arena_printf(b->pool, "%s^2", param_of(b, field, DRAFT_NOISE));
    if (field->kind == DRAFT_TREND) {
        add_state(b, name_of(b, field, "slope"), param_of(b, field, DRAFT_BEND), "inf");
        b->a1[level][level + 1] = "1";
    } else if (field->kind == DRAFT_REVERTING) {
        b->mean[level] = param_of(b, field, DRAFT_MEAN);
        b->variance[level] = arena_printf(b->pool, "%s^2 * %s / 2", drift, memory);
        b->a0[level] = arena_printf(b->pool, "%s / %s", b->mean[level], memory);
        b->a1[level][level] = arena_printf(b->pool, "-1 / %s", memory);
    } else if (field->kind == DRAFT_SWINGING) {
        const char *sway = param_of(b, field, DRAFT_SWAY);
        size_t swing = add_state(b, name_of(b, field, "swing"),
                                 arena_printf(b->pool, "%s * sqrt(2 / %s)", sway, memory),
                                 arena_printf(b->pool, "%s^2", sway));
        b->a1[swing][swing] = arena_printf(b->pool, "-1 / %s", memory);
        b->H[channel][swing] = "1";
    } else if (field->kind == DRAFT_VOLATILITY) {
        const char *recent = name_of(b, field, "recent");
        b->b1[level] = arena_printf(b->pool, "sqrt(%s^2 + %s * %s)", drift,
                                    param_of(b, field, DRAFT_GAIN), recent);
        spec->features[spec->feature_count++] =
            (filterd_feature){.name = {recent, GIVEN},
                              .kind = FILTERD_FEATURE_VARIANCE,
                              .channel = spec->fields.items[channel],
                              .scale = {param_of(b, field, DRAFT_WINDOW), GIVEN}};
    }
    for (unsigned k = 1; k <= SEASON_MAX_HARMONIC; k++)
        if (field->cycle.harmonics >> (k - 1) & 1)
            add_harmonic(b, channel, k);
}

/* A list or a diagonal; one that is all zeros is left out. */
static filterd_block make_list(const builder *b, filterd_block_form form,
                               const char *const *entries, size_t count)
{
    filterd_block block = {.rows = count,
                           .cols = form == FILTERD_BLOCK_LIST ? 1 : count,
                           .entries = arena_alloc(b->pool, count, sizeof(filterd_text)),
                           .line = GIVEN};
    for (size_t i = 0; i < count; i++) {
        block.entries[i] = (filterd_text){entries[i] ? entries[i] : "0", GIVEN};
        if (entries[i])
            block.form = count == 1 ? FILTERD_BLOCK_SCALAR : form;
    }
    return block.form ? block : (filterd_block){0};
}

/* With a column for each state, in the shortest form that holds it. */
static filterd_block make_matrix(const builder *b, const char *(*rows)[FILTERD_MAX_STATES],
                                 size_t count)
{
    const char **entries = arena_alloc(b->pool, count * b->n, sizeof *entries);
    const char *diagonal[FILTERD_MAX_STATES] = {0};
    bool is_diagonal = count == b->n;
    for (size_t i = 0; i < count; i++) {
        diagonal[i] = rows[i][i];
        for (size_t j = 0; j < b->n; j++) {
            entries[i * b->n + j] = rows[i][j];
            is_diagonal &= i == j || !rows[i][j];
        }
    }
    if (is_diagonal)
        return make_list(b, FILTERD_BLOCK_DIAGONAL, diagonal, count);
    filterd_block block = make_list(b, FILTERD_BLOCK_MATRIX, entries, count * b->n);
    block.rows = count;
    block.cols = b->n;
    return block;
}

static void set_equations(builder *b)
{
    filterd_spec *spec = b->model.spec;
    spec->state =
        (filterd_texts){b->n, make_list(b, FILTERD_BLOCK_LIST, b->state, b->n).entries, GIVEN};
    spec->signal.line = spec->samples.line = spec->prior.line = GIVEN;
    spec->signal.a0 = make_list(b, FILTERD_BLOCK_LIST, b->a0, b->n);
    spec->signal.a1 = make_matrix(b, b->a1, b->n);
    spec->signal.b1 = make_list(b, FILTERD_BLOCK_DIAGONAL, b->b1, b->n);
    spec->samples.H = make_matrix(b, b->H, b->count);
    spec->samples.R = make_list(b, FILTERD_BLOCK_DIAGONAL, b->R, b->count);
    spec->prior.kind = FILTERD_PRIOR_DIFFUSE;
    for (size_t i = 0; i < b->n; i++)
        if (strcmp(b->variance[i], "inf") != 0)
            spec->prior.kind = FILTERD_PRIOR_GIVEN;
    if (spec->prior.kind == FILTERD_PRIOR_GIVEN) {
        spec->prior.mean = make_list(b, FILTERD_BLOCK_LIST, b->mean, b->n);
        spec->prior.cov = make_list(b, FILTERD_BLOCK_DIAGONAL, b->variance, b->n);
    }
}

draft_model draft_build(const draft_field *fields, size_t count, int64_t time_unit)
{
    filterd_spec *spec = filterd_spec_new();
    arena *pool = spec->pool;
    spec->time_unit = time_unit;
    spec->fields = (filterd_texts){count, arena_alloc(pool, count, sizeof(filterd_text)), GIVEN};
    spec->params = arena_alloc(pool, count * DRAFT_PARAMS, sizeof *spec->params);
    spec->features = arena_alloc(pool, count, sizeof *spec->features);
    builder *b = arena_alloc(pool, 1, sizeof *b);
    b->model = (draft_model){spec, arena_alloc(pool, count, sizeof(char *)),
                             arena_alloc(pool, count * DRAFT_PARAMS, sizeof(char *))};
    b->pool = pool;
    b->fields = fields;
    b->count = count;
    for (size_t i = 0; i < count; i++)
        add_field(b, i);
    set_equations(b);
    return b->model;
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
