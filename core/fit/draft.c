#include "core/fit/draft.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "core/base/duration.h"

#define MAX_NAME 60
#define FADE_PERIODS 2 /* in which a departure from a profile fades */
#define GATE_SIGMAS 5
#define GATE_RECOVER 5
#define ADAPT_TICKS 2000 /* that a stream remembers as it learns a parameter */
#define MORE_PARAMS 2    /* of a field, for its alarm */
#define GIVEN 1          /* a line number: in a spec, 0 means that the thing is left out */

static const struct {
    const char *name, *note;
} params[DRAFT_PARAMS] = {
    [DRAFT_NOISE] = {"noise", "deviation of a reading, beside its rounding"},
    [DRAFT_DRIFT] = {"drift", "how far the level wanders in one time unit"},
    [DRAFT_BEND] = {"bend", "how far the slope does"},
    [DRAFT_MEAN] = {"mean", "to which the level returns"},
    [DRAFT_SWAY] = {"sway", "usual size of a swing"},
    [DRAFT_MEMORY] = {"memory", "time units in which a departure fades"},
    [DRAFT_GAIN] = {"gain", "share of the recent variance that carries on"},
    [DRAFT_WINDOW] = {"window", "time units that count as recent"},
    [DRAFT_PERIOD] = {"period", "of the season, in time units"},
    {"second_period", NULL},
    {"third_period", NULL},
    [DRAFT_CHANGE] = {"change", "how fast the season's shape wanders"},
    {"second_change", NULL},
    {"third_change", NULL},
};

/* The equations while they are gathered. Each entry is a formula, or NULL for 0. */
typedef struct {
    draft_model model;
    arena *pool;
    const draft_field *fields;
    size_t count, n; /* fields, and states so far */
    size_t adapted;
    bool noted[DRAFT_PARAMS], noted_alarm[2]; /* the second by whether its channel is steady */
    const char *state[FILTERD_MAX_STATES], *a0[FILTERD_MAX_STATES];
    const char *a1[FILTERD_MAX_STATES][FILTERD_MAX_STATES];
    const char *b1[FILTERD_MAX_STATES][FILTERD_MAX_STATES];
    const char *h0[FILTERD_MAX_CHANNELS];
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
    default:
        return param < DRAFT_PERIOD ||
               (size_t)(param - DRAFT_PERIOD) % DRAFT_MAX_SEASONS < field->season_count;
    }
}

bool draft_is_size(draft_param param)
{
    return param <= DRAFT_BEND || param == DRAFT_SWAY || param >= DRAFT_CHANGE;
}

size_t draft_states(const draft_field *field)
{
    size_t states = 1 + (field->kind == DRAFT_TREND || field->kind == DRAFT_SWINGING);
    for (size_t s = 0; s < field->season_count; s++)
        states += 2 * (size_t)__builtin_popcount(field->seasons[s].harmonics);
    return states;
}

static const char *calendar_phrase(const season *cycle, const char *noun, arena *pool)
{
    return arena_printf(pool, "%s %s %s", *cycle->name == 'h' ? "an" : "a", cycle->name, noun);
}

const char *draft_describe(const draft_field *field, arena *pool)
{
    static const char *const kinds[DRAFT_KINDS] = {
        "a wandering level", "a trend", "a mean-reverting level", "a level with passing swings",
        "a level with path-dependent volatility"};
    const char *text = kinds[field->kind];
    size_t parts = field->season_count + (field->profile.count > 0);
    for (size_t s = 0; s < parts; s++) {
        const char *part =
            s == field->season_count ? calendar_phrase(&field->profile.season, "profile", pool)
            : field->seasons[s].name
                ? calendar_phrase(&field->seasons[s], "season", pool)
                : arena_printf(pool, "a season of period %.4g", field->values[DRAFT_PERIOD + s]);
        text = arena_printf(pool, "%s%s%s", text, s + 1 < parts ? ", " : " and ", part);
    }
    return text;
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
    bool fit =
        param < DRAFT_PERIOD || param >= DRAFT_CHANGE || !field->seasons[param - DRAFT_PERIOD].name;
    b->model.param_notes[spec->param_count] = b->noted[param] ? NULL : params[param].note;
    b->noted[param] = true;
    spec->params[spec->param_count++] =
        (filterd_param){.name = {param_of(b, field, param), GIVEN},
                        .value = field->values[param],
                        .min = fit && param != DRAFT_MEAN ? field->least[param] : -INFINITY,
                        .max = param == DRAFT_GAIN ? 1 : INFINITY,
                        .fit = fit};
    if (field->adapts && draft_is_size(param) && b->adapted++ < FILTERD_MAX_ADAPTED)
        spec->params[spec->param_count - 1].adapt = ADAPT_TICKS;
}

/* Returns its name. */
static const char *add_constant(builder *b, const char *name, double value, const char *note)
{
    filterd_spec *spec = b->model.spec;
    b->model.param_notes[spec->param_count] = note;
    spec->params[spec->param_count++] =
        (filterd_param){.name = {name, GIVEN}, .value = value, .min = -INFINITY, .max = INFINITY};
    return name;
}

static void add_pair(const builder *b, filterd_pairs *pairs, const char *name, const char *value)
{
    if (!pairs->count)
        *pairs = (filterd_pairs){0, arena_alloc(b->pool, b->count, sizeof(filterd_pair)), GIVEN};
    pairs->items[pairs->count++] = (filterd_pair){{name, GIVEN}, {value, GIVEN}};
}

static void add_alarm(builder *b, size_t channel)
{
    const draft_field *field = &b->fields[channel];
    const calm_alarm *alarm = &field->alarm;
    filterd_spec *spec = b->model.spec;
    bool first = !b->noted_alarm[alarm->steady];
    b->noted_alarm[alarm->steady] = true;
    char tau[DURATION_SIZE];
    const char *watched = name_of(b, field, alarm->steady ? "average" : "surprise");
    spec->features[spec->feature_count++] = (filterd_feature){
        .name = {watched, GIVEN},
        .kind = alarm->steady ? FILTERD_FEATURE_EMA : FILTERD_FEATURE_INNOVATION,
        .channel = spec->fields.items[channel],
        .scale = {alarm->steady ? arena_strdup(b->pool, duration_format(alarm->tau, tau))
                                : arena_printf(b->pool, "%d", CALM_TICKS),
                  GIVEN}};
    if (alarm->steady)
        watched = arena_printf(b->pool, "%s - %s", watched,
                               add_constant(b, name_of(b, field, "calm"), alarm->mean,
                                            first ? "the readings' mean in the recording" : NULL));
    const char *note = alarm->steady ? "of their average from that, for the alarm"
                                     : "of the mean innovation, in deviations, for the alarm";
    const char *limit =
        add_constant(b, name_of(b, field, "limit"), alarm->limit, first ? note : NULL);
    spec->alarm_rules[spec->alarms.count] = (filterd_alarm_rule){
        {arena_printf(b->pool, "abs(%s) < %g * %s", watched, CALM_CLEARS, limit), GIVEN},
        alarm->tau};
    add_pair(b, &spec->alarms, name_of(b, field, "unusual"),
             arena_printf(b->pool, "abs(%s) > %s", watched, limit));
}

/* With its volatility b1, and its variance at the first tick. */
static size_t add_state(builder *b, const char *name, const char *b1, const char *variance)
{
    b->state[b->n] = name;
    b->b1[b->n][b->n] = b1;
    b->variance[b->n] = variance;
    return b->n++;
}

/* A pair of states that turns k times in a period of season s; the first is what a reading sees. */
static void add_harmonic(builder *b, size_t channel, size_t s, unsigned k)
{
    static const char *const words[DRAFT_MAX_SEASONS] = {"season", "second_season", "third_season"};
    const draft_field *field = &b->fields[channel];
    const char *word = k == 1 ? words[s] : arena_printf(b->pool, "%s%u", words[s], k);
    const char *change = param_of(b, field, (draft_param)(DRAFT_CHANGE + s));
    const char *period = param_of(b, field, (draft_param)(DRAFT_PERIOD + s));
    const char *variance = field->profile.count ? arena_printf(b->pool, "%s^2 * %d * %s / 2",
                                                               change, FADE_PERIODS, period)
                                                : arena_printf(b->pool, "%.2g", field->variance);
    size_t i = add_state(b, name_of(b, field, word), change, variance);
    add_state(b, name_of(b, field, arena_printf(b->pool, "%s_ahead", word)), change, variance);
    b->a1[i][i + 1] = arena_printf(b->pool, "%u * pi / %s", 2 * k, period);
    b->a1[i + 1][i] = arena_printf(b->pool, "-%s", b->a1[i][i + 1]);
    if (field->profile.count)
        b->a1[i][i] = b->a1[i + 1][i + 1] =
            arena_printf(b->pool, "-1 / (%d * %s)", FADE_PERIODS, period);
    b->H[channel][i] = "1";
}

/* One term a line. */
static const char *profile_formula(const profile *shape, arena *pool)
{
    const char *text = NULL;
    for (const struct profile_term *term = shape->terms; term < shape->terms + shape->count; term++)
        text =
            arena_printf(pool, "%s%s%.4g * cos(%u * pi * clock / %.0f %c %.5g)", text ? text : "",
                         text ? "\n+ " : "", term->size, 2 * term->k, shape->season.period / 1e9,
                         term->phase < 0 ? '+' : '-', fabs(term->phase));
    return text;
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
        /* The level includes the swing, and so moves with it. */
        b->a1[level][swing] = b->a1[swing][swing];
        b->b1[level][swing] = b->b1[swing][swing];
    } else if (field->kind == DRAFT_VOLATILITY) {
        const char *recent = name_of(b, field, "recent");
        b->b1[level][level] = arena_printf(b->pool, "sqrt(%s^2 + %s * %s)", drift,
                                           param_of(b, field, DRAFT_GAIN), recent);
        spec->features[spec->feature_count++] =
            (filterd_feature){.name = {recent, GIVEN},
                              .kind = FILTERD_FEATURE_VARIANCE,
                              .channel = spec->fields.items[channel],
                              .scale = {param_of(b, field, DRAFT_WINDOW), GIVEN}};
    }
    for (size_t s = 0; s < field->season_count; s++)
        for (unsigned k = 1; k <= SEASON_MAX_HARMONIC; k++)
            if (field->seasons[s].harmonics >> (k - 1) & 1)
                add_harmonic(b, channel, s, k);
    b->h0[channel] = profile_formula(&field->profile, b->pool);
    const char *name = spec->fields.items[channel].text;
    if (field->step)
        add_pair(b, &spec->resolution, name, arena_printf(b->pool, "%.6g", field->step));
    if (field->turn)
        add_pair(b, &spec->angles, name, field->turn == 360 ? "360" : "2 * pi");
    if (field->alarm.tau)
        add_alarm(b, channel);
    if (field->gated) {
        spec->gate.line = GIVEN;
        spec->gate.sigmas = GATE_SIGMAS;
        spec->gate.recover = GATE_RECOVER;
    }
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
    spec->signal.b1 = make_matrix(b, b->b1, b->n);
    spec->samples.h0 = make_list(b, FILTERD_BLOCK_LIST, b->h0, b->count);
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
    spec->params = arena_alloc(pool, count * (DRAFT_PARAMS + MORE_PARAMS), sizeof *spec->params);
    spec->features = arena_alloc(pool, 2 * count, sizeof *spec->features);
    spec->alarm_rules = arena_alloc(pool, count, sizeof *spec->alarm_rules);
    builder *b = arena_alloc(pool, 1, sizeof *b);
    b->model =
        (draft_model){spec, arena_alloc(pool, count, sizeof(char *)),
                      arena_alloc(pool, count * (DRAFT_PARAMS + MORE_PARAMS), sizeof(char *))};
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
