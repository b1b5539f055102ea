#include "proto/model/spec_yaml.h"

#include <math.h>

#include "core/base/duration.h"
#include "core/base/memory.h"
#include "core/model/lookup.h"
#include "proto/model/document.h"
#include "proto/mqtt/topic.h"

#define FORMAT 1
#define DEFAULT_GATE_SIGMAS 4
#define DEFAULT_GATE_RECOVER 5
#define ADAPT_GATE_SIGMAS 30
#define MAX_GATE_RECOVER 1000000
#define LEAST_ADAPT 10
#define MAX_ADAPT 1000000000
#define MAX_SETTINGS 64 /* of a learned engine, and items in one of them */
#define MAX_LINE_TAGS 64
#define MAX_TOPICS 256
#define MAX_BLOCK_SIDE FILTERD_MAX_NOISES

#define TOP_KEYS                                                                                   \
    "format, time_unit, fields, observe, angles, state, params, features, signal, path, samples, " \
    "steps, "                                                                                      \
    "prior, outputs, defaults, hold, gate, late, history, max_gap, same_time, alarms, expire, "    \
    "line, mqtt, json, resolution, range, filterformer, variational"
#define TOP_KEY_COUNT 30

typedef const yaml_node_t *node_ref;

static const char *member(document *doc, const char *parent, const char *name)
{
    return arena_printf(doc->pool, "%s.%.64s", parent, name);
}

static bool read_entries(document *doc, node_ref list, const char *what, filterd_text *entries)
{
    for (size_t i = 0; i < document_count(list); i++)
        if (!document_text(doc, document_item(doc, list, i), what, &entries[i]))
            return false;
    return true;
}

static bool check_side(document *doc, node_ref list, const char *what)
{
    size_t count = document_count(list);
    return (list->type == YAML_SEQUENCE_NODE && count >= 1 && count <= MAX_BLOCK_SIDE) ||
           document_expected(doc, list, what,
                             arena_printf(doc->pool, "a list of 1 to %d entries", MAX_BLOCK_SIDE));
}

static bool read_matrix(document *doc, node_ref node, const char *what, filterd_block *block)
{
    if (!check_side(doc, document_item(doc, node, 0), what))
        return false;
    block->form = FILTERD_BLOCK_MATRIX;
    block->cols = document_count(document_item(doc, node, 0));
    if (block->rows > FILTERD_MAX_STATES && block->rows > FILTERD_MAX_CHANNELS)
        return document_expected(doc, node, what, "a row for each state or channel");
    block->entries = arena_alloc(doc->pool, block->rows * block->cols, sizeof *block->entries);
    for (size_t i = 0; i < block->rows; i++) {
        node_ref row = document_item(doc, node, i);
        filterd_text unused; /* reading a row first names a formula that was cut at its comma */
        for (size_t j = 0; row->type == YAML_SEQUENCE_NODE && j < document_count(row); j++)
            if (!document_text(doc, document_item(doc, row, j), what,
                               j < block->cols ? &block->entries[i * block->cols + j] : &unused))
                return false;
        if (row->type != YAML_SEQUENCE_NODE || document_count(row) != block->cols)
            return document_expected(
                doc, row, what,
                arena_printf(doc->pool, "a row of %zu, like the first", block->cols));
    }
    return true;
}

static bool read_block(document *doc, node_ref node, const char *what, filterd_block *block)
{
    if (!node)
        return true;
    *block = (filterd_block){FILTERD_BLOCK_SCALAR, 1, 1, NULL, document_line(node)};
    if (node->type == YAML_SCALAR_NODE) {
        block->entries = arena_alloc(doc->pool, 1, sizeof *block->entries);
        return document_text(doc, node, what, block->entries);
    }
    node_ref list = node;
    if (node->type == YAML_MAPPING_NODE && !document_members(doc, node, what, "diag", &list))
        return false;
    if (!check_side(doc, list ? list : node, what))
        return false;
    block->rows = document_count(list);
    if (list == node && document_item(doc, list, 0)->type == YAML_SEQUENCE_NODE)
        return read_matrix(doc, node, what, block);
    block->form = list == node ? FILTERD_BLOCK_LIST : FILTERD_BLOCK_DIAGONAL;
    block->cols = list == node ? 1 : block->rows;
    block->entries = arena_alloc(doc->pool, block->rows, sizeof *block->entries);
    return read_entries(doc, list, what, block->entries);
}

/* The line of a top-level key, which for a section in block style is not that of its value. */
static int key_line(document *doc, node_ref root, const char *key)
{
    for (size_t i = 0; i < document_count(root); i++)
        if (strcmp(document_scalar(document_key(doc, root, i)), key) == 0)
            return document_line(document_key(doc, root, i));
    return 0;
}

/* A section of up to four blocks, given in the order of their keys and ended by NULL. If it may
 * have `tails`, that is its last key. */
static bool read_section(document *doc, node_ref root, const char *name, const char *keys,
                         int *line, filterd_block *const *blocks, filterd_text *tails)
{
    node_ref node = document_find(doc, root, name), values[5];
    if (!node)
        return true;
    *line = key_line(doc, root, name);
    if (!document_members(doc, node, name, keys, values))
        return false;
    for (size_t i = 0; blocks[i]; i++) {
        int length = (int)strcspn(keys, ",");
        if (!read_block(doc, values[i], arena_printf(doc->pool, "%s.%.*s", name, length, keys),
                        blocks[i]))
            return false;
        keys += length + strspn(keys + length, ", ");
    }
    return !tails ||
           document_text(doc, document_find(doc, node, "tails"), member(doc, name, "tails"), tails);
}

static bool read_prior(document *doc, node_ref root, filterd_spec *spec)
{
    node_ref node = document_find(doc, root, "prior");
    if (!node)
        return true;
    spec->prior.line = key_line(doc, root, "prior");
    if (node->type == YAML_MAPPING_NODE) {
        spec->prior.kind = FILTERD_PRIOR_GIVEN;
        return read_section(doc, root, "prior", "mean, cov", &spec->prior.line,
                            (filterd_block *[]){&spec->prior.mean, &spec->prior.cov, NULL}, NULL);
    }
    if (strcasecmp(document_scalar(node), "diffuse") == 0)
        spec->prior.kind = FILTERD_PRIOR_DIFFUSE;
    else if (strcasecmp(document_scalar(node), "stationary") == 0)
        spec->prior.kind = FILTERD_PRIOR_STATIONARY;
    else
        return document_expected(doc, node, "prior",
                                 "diffuse, stationary or {mean: ..., cov: ...}");
    return true;
}

static bool read_equations(document *doc, node_ref root, filterd_spec *s)
{
    return read_section(doc, root, "signal", "a0, a1, b1, b2, tails", &s->signal.line,
                        (filterd_block *[]){&s->signal.a0, &s->signal.a1, &s->signal.b1,
                                            &s->signal.b2, NULL},
                        &s->signal.tails) &&
           read_section(
               doc, root, "path", "A0, A1, B1, B2", &s->path.line,
               (filterd_block *[]){&s->path.A0, &s->path.A1, &s->path.B1, &s->path.B2, NULL},
               NULL) &&
           read_section(doc, root, "samples", "h0, H, R, tails", &s->samples.line,
                        (filterd_block *[]){&s->samples.h0, &s->samples.H, &s->samples.R, NULL},
                        &s->samples.tails) &&
           read_section(doc, root, "steps", "c, F, Q, tails", &s->steps.line,
                        (filterd_block *[]){&s->steps.c, &s->steps.F, &s->steps.Q, NULL},
                        &s->steps.tails) &&
           read_prior(doc, root, s);
}

static bool read_joined(document *doc, node_ref list, const char *what, filterd_text *out)
{
    filterd_texts items;
    if (!document_texts(doc, list, what, MAX_SETTINGS, &items))
        return false;
    *out = (filterd_text){"", items.line};
    for (size_t i = 0; i < items.count; i++)
        out->text = arena_printf(doc->pool, "%s%s%s", out->text, i ? "," : "", items.items[i].text);
    return true;
}

static bool read_pairs(document *doc, node_ref root, const char *name, size_t most, bool lists,
                       filterd_pairs *out)
{
    node_ref node = document_find(doc, root, name);
    if (!node)
        return true;
    if (!document_map(doc, node, name, most))
        return false;
    size_t count = document_count(node);
    *out = (filterd_pairs){count, arena_alloc(doc->pool, count, sizeof *out->items),
                           key_line(doc, root, name)};
    for (size_t i = 0; i < count; i++) {
        filterd_pair *pair = &out->items[i];
        node_ref value = document_value(doc, node, i);
        if (!document_text(doc, document_key(doc, node, i), name, &pair->name))
            return false;
        const char *what = member(doc, name, pair->name.text);
        if (lists && value->type == YAML_SEQUENCE_NODE
                ? !read_joined(doc, value, what, &pair->value)
                : !document_text(doc, value, what, &pair->value))
            return false;
    }
    return true;
}

static bool read_param(document *doc, node_ref node, filterd_param *param)
{
    const char *what = member(doc, "params", param->name.text);
    node_ref parts[5] = {node};
    int64_t adapt = 0;
    param->min = -INFINITY;
    param->max = INFINITY;
    if (node->type == YAML_MAPPING_NODE &&
        !document_members(doc, node, what, "value, fit, min, max, adapt", parts))
        return false;
    if (!parts[0])
        return document_expected(doc, node, what, "a `value` among them");
    if (!document_number(doc, parts[0], what, &param->value) ||
        !document_flag(doc, parts[1], member(doc, what, "fit"), &param->fit) ||
        !document_number(doc, parts[2], member(doc, what, "min"), &param->min) ||
        !document_number(doc, parts[3], member(doc, what, "max"), &param->max))
        return false;
    if (!document_whole(doc, parts[4], member(doc, what, "adapt (the ticks to remember)"),
                        LEAST_ADAPT, MAX_ADAPT, &adapt))
        return false;
    param->adapt = (uint32_t)adapt;
    return (isfinite(param->value) && param->value >= param->min && param->value <= param->max) ||
           document_expected(doc, parts[0], what,
                             arena_printf(doc->pool,
                                          "a finite number between min (%g) and max (%g)",
                                          param->min, param->max));
}

static bool read_params(document *doc, node_ref node, filterd_spec *spec)
{
    if (!node || !document_map(doc, node, "params", FILTERD_MAX_PARAMS))
        return !node;
    spec->param_count = document_count(node);
    spec->params = arena_alloc(doc->pool, spec->param_count, sizeof *spec->params);
    for (size_t i = 0; i < spec->param_count; i++)
        if (!document_text(doc, document_key(doc, node, i), "params", &spec->params[i].name) ||
            !read_param(doc, document_value(doc, node, i), &spec->params[i]))
            return false;
    return true;
}

static bool read_feature(document *doc, node_ref node, filterd_feature *feature)
{
    static const struct {
        const char *name, *scale;
    } kinds[] = {
        [FILTERD_FEATURE_EMA] = {"ema", "tau"},
        [FILTERD_FEATURE_VARIANCE] = {"variance", "tau"},
        [FILTERD_FEATURE_LAG] = {"lag", "by"},
        [FILTERD_FEATURE_MAX] = {"max", NULL},
        [FILTERD_FEATURE_MIN] = {"min", NULL},
        [FILTERD_FEATURE_INTEGRAL] = {"integral", NULL},
        [FILTERD_FEATURE_INNOVATION] = {"innovation", "ticks"},
        [FILTERD_FEATURE_NIS] = {"nis", "ticks"},
    };
    const char *what = member(doc, "features", feature->name.text);
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        const char *name = kinds[kind].name, *scale = kinds[kind].scale;
        node_ref parts[2] = {NULL};
        if (!document_find(doc, node, name))
            continue;
        feature->kind = (filterd_feature_kind)kind;
        if (!document_members(doc, node, what,
                              scale ? arena_printf(doc->pool, "%s, %s", name, scale) : name, parts))
            return false;
        if (kind <= FILTERD_FEATURE_LAG && !parts[1])
            return filterd_fail(doc->error, document_line(node),
                                "%s: `%s` is missing; write {%s: CHANNEL, %s: DURATION}", what,
                                scale, name, scale);
        return document_text(doc, parts[0], what, &feature->channel) &&
               document_text(doc, parts[1], what, &feature->scale);
    }
    return document_expected(doc, node, what,
                             "one of {ema: y, tau: T}, {variance: y, tau: T}, {lag: y, by: T}, "
                             "{max: y}, {min: y}, {integral: y}, {innovation: y, ticks: N} and "
                             "{nis: y, ticks: N}");
}

static bool read_features(document *doc, node_ref node, filterd_spec *spec)
{
    if (!node || !document_map(doc, node, "features", FILTERD_MAX_FEATURES))
        return !node;
    spec->feature_count = document_count(node);
    spec->features = arena_alloc(doc->pool, spec->feature_count, sizeof *spec->features);
    for (size_t i = 0; i < spec->feature_count; i++)
        if (!document_text(doc, document_key(doc, node, i), "features", &spec->features[i].name) ||
            !read_feature(doc, document_value(doc, node, i), &spec->features[i]))
            return false;
    return true;
}

/* One wild reading would throw the state far off. A stream that adapts then learns that distance as
 * its noise, and so never returns. */
static void gate_if_adaptive(filterd_spec *spec)
{
    for (size_t i = 0; spec->samples.line && !spec->samples.tails.text && i < spec->param_count;
         i++)
        if (spec->params[i].adapt) {
            spec->gate.line = spec->params[i].name.line;
            spec->gate.sigmas = ADAPT_GATE_SIGMAS;
            spec->gate.recover = DEFAULT_GATE_RECOVER;
        }
}

static bool read_gate(document *doc, node_ref root, filterd_spec *spec)
{
    node_ref node = document_find(doc, root, "gate"), parts[2];
    int64_t recover = DEFAULT_GATE_RECOVER;
    if (!node) {
        gate_if_adaptive(spec);
        return true;
    }
    spec->gate.line = key_line(doc, root, "gate");
    spec->gate.sigmas = DEFAULT_GATE_SIGMAS;
    if (!document_members(doc, node, "gate", "sigmas, recover", parts) ||
        !document_number(doc, parts[0], "gate.sigmas", &spec->gate.sigmas) ||
        !document_whole(doc, parts[1], "gate.recover", 1, MAX_GATE_RECOVER, &recover))
        return false;
    spec->gate.recover = (unsigned)recover;
    return spec->gate.sigmas > 0 ||
           document_expected(doc, parts[0], "gate.sigmas", "a number above 0");
}

/* For a duration whose zero would mean "none" in the spec, and the opposite in the file. */
static bool read_length(document *doc, node_ref node, const char *what, int64_t unit, int64_t *out)
{
    return document_duration(doc, node, what, unit, out) &&
           (!node || *out > 0 || document_expected(doc, node, what, "a duration above 0"));
}

static bool read_alarm(document *doc, node_ref node, filterd_spec *spec, filterd_text name)
{
    const char *what = member(doc, "alarms", name.text);
    if (strcmp(name.text, "silent") == 0)
        return read_length(doc, node, what, spec->time_unit, &spec->silent);
    filterd_alarm_rule *rule = &spec->alarm_rules[spec->alarms.count];
    filterd_pair *alarm = &spec->alarms.items[spec->alarms.count++];
    node_ref parts[3] = {node};
    alarm->name = name;
    if (node->type == YAML_MAPPING_NODE &&
        !document_members(doc, node, what, "when, until, for", parts))
        return false;
    if (!parts[0])
        return document_expected(doc, node, what, "a `when` among them");
    return document_text(doc, parts[0], what, &alarm->value) &&
           document_text(doc, parts[1], member(doc, what, "until"), &rule->until) &&
           document_duration(doc, parts[2], member(doc, what, "for"), spec->time_unit,
                             &rule->delay);
}

static bool read_alarms(document *doc, node_ref root, filterd_spec *spec)
{
    node_ref node = document_find(doc, root, "alarms");
    if (!node || !document_map(doc, node, "alarms", FILTERD_MAX_ALARMS + 1))
        return !node;
    size_t count = document_count(node);
    spec->alarms = (filterd_pairs){0, arena_alloc(doc->pool, count, sizeof(filterd_pair)),
                                   key_line(doc, root, "alarms")};
    spec->alarm_rules = arena_alloc(doc->pool, count, sizeof *spec->alarm_rules);
    for (size_t i = 0; i < count; i++) {
        filterd_text name;
        if (!document_text(doc, document_key(doc, node, i), "alarms", &name) ||
            !read_alarm(doc, document_value(doc, node, i), spec, name))
            return false;
    }
    return true;
}

static bool read_range(document *doc, node_ref node, filterd_range *range)
{
    const char *what = member(doc, "range", range->field.text);
    if (node->type == YAML_SEQUENCE_NODE && document_count(node) == 2 &&
        (!document_number(doc, document_item(doc, node, 0), what, &range->low) ||
         !document_number(doc, document_item(doc, node, 1), what, &range->high)))
        return false;
    return range->low < range->high ||
           document_expected(doc, node, what, "[lowest, highest], such as [-40, 125] or [0, inf]");
}

static bool read_ranges(document *doc, node_ref node, filterd_spec *spec)
{
    if (!node || !document_map(doc, node, "range", FILTERD_MAX_FIELDS))
        return !node;
    spec->range_count = document_count(node);
    spec->ranges = arena_alloc(doc->pool, spec->range_count, sizeof *spec->ranges);
    for (size_t i = 0; i < spec->range_count; i++)
        if (!document_text(doc, document_key(doc, node, i), "range", &spec->ranges[i].field) ||
            !read_range(doc, document_value(doc, node, i), &spec->ranges[i]))
            return false;
    return true;
}

/* What a stream has learned goes wherever outputs do, under the parameter's name. */
static void show_adapted(filterd_spec *spec)
{
    filterd_pairs *outputs = &spec->outputs;
    filterd_pair *all = arena_alloc(spec->pool, outputs->count + spec->param_count, sizeof *all);
    for (size_t i = 0; i < outputs->count; i++)
        all[i] = outputs->items[i];
    outputs->items = all;
    for (const filterd_param *p = spec->params; p < spec->params + spec->param_count; p++)
        if (p->adapt && !pairs_have(outputs, p->name.text))
            all[outputs->count++] = (filterd_pair){p->name, p->name};
}

static bool read_line(document *doc, node_ref node, filterd_spec *spec)
{
    node_ref parts[2];
    return !node || (document_members(doc, node, "line", "measurement, key", parts) &&
                     document_text(doc, parts[0], "line.measurement", &spec->line.measurement) &&
                     document_texts(doc, parts[1], "line.key", MAX_LINE_TAGS, &spec->line.key));
}

static bool read_mqtt(document *doc, node_ref node, filterd_spec *spec)
{
    node_ref topic;
    filterd_texts *topics = &spec->mqtt.topics;
    if (!node)
        return true;
    if (!document_members(doc, node, "mqtt", "topic", &topic) ||
        !document_texts(doc, topic, "mqtt.topic", MAX_TOPICS, topics))
        return false;
    for (size_t i = 0; i < topics->count; i++) {
        const char *right = topic_check_filter(topics->items[i].text);
        if (right)
            return filterd_fail(doc->error, topics->items[i].line,
                                "mqtt.topic: found '%.100s', expected %s", topics->items[i].text,
                                right);
    }
    return topics->count || document_expected(doc, node, "mqtt", "{topic: plant/+/state}");
}

static bool read_json(document *doc, node_ref node, filterd_spec *spec)
{
    static const char *const units[] = {"ns", "us", "ms", "s"};
    node_ref parts[3];
    if (!node)
        return true;
    if (!document_members(doc, node, "json", "fields, time, unit", parts) ||
        !read_pairs(doc, node, "fields", FILTERD_MAX_FIELDS, false, &spec->json.fields) ||
        !document_text(doc, parts[1], "json.time", &spec->json.time))
        return false;
    for (size_t i = 0; i < spec->json.fields.count; i++) {
        const filterd_text *name = &spec->json.fields.items[i].name;
        if (!texts_have(&spec->fields, name->text))
            return filterd_fail(doc->error, name->line,
                                "json.fields: '%.64s' is not in `fields`; write {FIELD: PATH}",
                                name->text);
    }
    int64_t unit = 1;
    for (size_t i = 0; parts[2] && i < COUNT_OF(units); i++, unit *= 1000)
        if (strcasecmp(document_scalar(parts[2]), units[i]) == 0)
            spec->json.unit = unit;
    return !parts[2] || spec->json.unit ||
           document_expected(doc, parts[2], "json.unit", "s, ms, us or ns");
}

static bool read_serving(document *doc, node_ref root, filterd_spec *spec)
{
    int64_t unit = spec->time_unit;
    node_ref same_time = document_find(doc, root, "same_time");
    spec->drop_same_time = same_time && strcasecmp(document_scalar(same_time), "drop") == 0;
    if (same_time && !spec->drop_same_time && strcasecmp(document_scalar(same_time), "keep") != 0)
        return document_expected(doc, same_time, "same_time", "drop or keep");
    return document_texts(doc, document_find(doc, root, "hold"), "hold", FILTERD_MAX_FIELDS,
                          &spec->hold) &&
           document_duration(doc, document_find(doc, root, "late"), "late", unit, &spec->late) &&
           document_whole(doc, document_find(doc, root, "history"), "history", 0,
                          FILTERD_MAX_HISTORY, &spec->history) &&
           read_length(doc, document_find(doc, root, "max_gap"), "max_gap", unit, &spec->max_gap) &&
           read_length(doc, document_find(doc, root, "expire"), "expire", unit, &spec->expire) &&
           read_gate(doc, root, spec) && read_alarms(doc, root, spec) &&
           read_line(doc, document_find(doc, root, "line"), spec) &&
           read_mqtt(doc, document_find(doc, root, "mqtt"), spec) &&
           read_json(doc, document_find(doc, root, "json"), spec);
}

/* Before the other keys, which a later format may have changed. */
static bool check_format(document *doc, node_ref root)
{
    node_ref node = document_find(doc, root, "format");
    double format = FORMAT;
    if (root->type != YAML_MAPPING_NODE)
        return document_expected(doc, root, "model", "a map that starts with `format: 1`");
    if (!node)
        return filterd_fail(doc->error, document_line(root),
                            "`format` is missing; a model starts with `format: 1`");
    return document_number(doc, node, "format", &format) &&
           (format == FORMAT ||
            document_expected(doc, node, "format", "1, the only one that this version reads"));
}

static bool read_model(document *doc, node_ref root, filterd_spec *spec)
{
    node_ref unused[TOP_KEY_COUNT];
    return check_format(doc, root) && document_members(doc, root, "model", TOP_KEYS, unused) &&
           read_length(doc, document_find(doc, root, "time_unit"), "time_unit", DURATION_SECOND,
                       &spec->time_unit) &&
           document_texts(doc, document_find(doc, root, "fields"), "fields", FILTERD_MAX_FIELDS,
                          &spec->fields) &&
           read_pairs(doc, root, "observe", FILTERD_MAX_CHANNELS, false, &spec->observe) &&
           read_pairs(doc, root, "angles", FILTERD_MAX_CHANNELS, false, &spec->angles) &&
           document_texts(doc, document_find(doc, root, "state"), "state", FILTERD_MAX_STATES,
                          &spec->state) &&
           read_params(doc, document_find(doc, root, "params"), spec) &&
           read_features(doc, document_find(doc, root, "features"), spec) &&
           read_equations(doc, root, spec) &&
           read_pairs(doc, root, "outputs", FILTERD_MAX_OUTPUTS, false, &spec->outputs) &&
           read_pairs(doc, root, "defaults", FILTERD_MAX_FIELDS, false, &spec->defaults) &&
           read_pairs(doc, root, "resolution", FILTERD_MAX_FIELDS, false, &spec->resolution) &&
           read_ranges(doc, document_find(doc, root, "range"), spec) &&
           read_serving(doc, root, spec) &&
           read_pairs(doc, root, "filterformer", MAX_SETTINGS, true, &spec->filterformer) &&
           read_pairs(doc, root, "variational", MAX_SETTINGS, true, &spec->variational);
}

filterd_spec *filterd_spec_read(const void *text, size_t size, filterd_error *error)
{
    filterd_spec *spec = filterd_spec_new();
    document doc;
    bool ok = document_open(&doc, text, size, spec->pool, error);
    if (ok) {
        ok = read_model(&doc, yaml_document_get_root_node(&doc.tree), spec);
        document_close(&doc);
    }
    if (!ok) {
        filterd_spec_release(spec);
        return NULL;
    }
    show_adapted(spec);
    return spec;
}
