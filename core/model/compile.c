#include <stdio.h>

#include "core/linalg/packed.h"
#include "core/model/build.h"

/* Ticks kept where `late` or `lag` needs some and the model does not say. */
enum {
    DEFAULT_HISTORY = 4096
};

static void describe(filterd_model *model, const filterd_model_options *options)
{
    filterd_model_info *info = &model->info;
    const filterd_spec *spec = info->spec;
    snprintf(info->hash, sizeof info->hash, "%s", options->hash ? options->hash : "000000000000");
    model->particles = options->particles;
    model->unit = (double)spec->time_unit;
    model->longest_gap = spec->max_gap ? (uint64_t)spec->max_gap : UINT64_MAX;
    info->fields = spec->fields.count;
    info->channels = spec->observe.count ? spec->observe.count : info->fields;
    info->states = spec->state.count;
    info->features = spec->feature_count;
    info->outputs = spec->outputs.count;
    info->alarms = spec->alarms.count;

    const char **names = arena_alloc(model->pool, info->channels, sizeof *names);
    for (size_t j = 0; j < info->channels; j++)
        names[j] =
            spec->observe.count ? spec->observe.items[j].name.text : spec->fields.items[j].text;
    info->channel_names = names;
    double *params = arena_alloc(model->pool, spec->param_count, sizeof *params);
    for (size_t i = 0; i < spec->param_count; i++)
        params[i] = options->params ? options->params[i] : spec->params[i].value;
    info->params = params;

    model->path.last = info->fields;
    model->path.features = model->path.last + info->channels;
    model->path.own = model->path.features + info->features;
    adapted_list(model);
    model->path.size = model->path.own + info->own_count;
    model->rounding_slot = SLOT_PATH + model->path.size;
    model->mean_slot =
        model->rounding_slot + (spec->resolution.count ? packed_size(info->channels) : 0);
    model->field_slot = model->mean_slot + info->states;
    model->learned_slot = model->field_slot + info->fields;
    model->slots = model->learned_slot + info->states;
    model->reads_learned = !spec->samples.line && !spec->path.line;
    model->needed = arena_alloc(model->pool, model->path.features, sizeof *model->needed);
}

/* Marks in `read` the variables that the formula reads, states apart, and lists them in its stage.
 */
static void note_formula(filterd_model *model, model_stage_kind kind, const formula *f, bool *read)
{
    model_stage *stage = &model->stages[kind];
    for (size_t k = 0; k < f->slot_count; k++) {
        size_t slot = f->slots[k], i = 0;
        while (i < stage->slot_count && stage->slots[i] != slot)
            i++;
        if (i == stage->slot_count && slot < model->mean_slot)
            read[stage->slots[stage->slot_count++] = slot] = true;
    }
    stage->reads_past |=
        formula_reads(f, SLOT_PATH + model->path.last, model->path.own - model->path.last);
}

static void note_what_is_read(filterd_model *model)
{
    filterd_model_info *info = &model->info;
    const model_terms *terms = &model->terms;
    bool *read = arena_alloc(model->pool, model->slots, sizeof *read);
    for (model_stage_kind kind = 0; kind < STAGES; kind++) {
        model_stage *stage = &model->stages[kind];
        stage->slots = arena_alloc(model->pool, model->slots, sizeof *stage->slots);
        for (size_t i = 0; i < stage->formula_count; i++)
            note_formula(model, kind, &stage->formulas[i], read);
    }
    for (size_t i = 0; i < terms->count; i++)
        note_formula(model,
                     terms->items[i].coefficient >= model->system.h0 ? STAGE_READ
                     : model->system.steps                           ? STAGE_STEP
                                                                     : STAGE_BEFORE,
                     &terms->items[i].formula, read);
    note_formula(model, STAGE_READ, &terms->move_tails, read);
    note_formula(model, STAGE_READ, &terms->read_tails, read);
    info->reads_time = read[SLOT_T];
    info->reads_clock = read[SLOT_CLOCK];
    info->reads_input = read + SLOT_PATH;
    info->reads_channel = info->reads_input + model->path.last;
    info->reads_feature = info->reads_input + model->path.features;
    info->constant = true;
    for (size_t slot = 0; slot < model->slots; slot++)
        info->constant &= !read[slot] || slot == SLOT_DT;
    for (size_t i = 0; i < model->path.features; i++)
        model->needed[i] |= info->reads_input[i] || (model->system.path && i >= model->path.last);
}

static size_t take(size_t *size, size_t count)
{
    *size += count;
    return *size - count;
}

static void lay_out_stream(filterd_model *model)
{
    size_t m = model->info.channels, n = model->system.n;
    stream_layout *at = &model->stream;
    at->size = model->path.size;
    at->read_at = take(&at->size, m);
    at->strikes = take(&at->size, counts_strikes(model) ? m : 0);
    at->law = take(&at->size, system_law_size(n));
    at->diffuse = take(&at->size, model->diffuse_prior ? n * n : 0);
    at->held_since = take(&at->size, model->timed_alarms ? model->info.alarms : 0);
    size_t p = model->info.adapted;
    at->starts = take(&at->size, p);
    at->proven = take(&at->size, p);
    at->slopes = take(&at->size, p * system_law_size(n));
    at->information = take(&at->size, packed_size(p));
    at->lessons = take(&at->size, p > 0);
    at->habits = take(&at->size, p ? m * sizeof(channel_habits) / sizeof(double) : 0);
    at->filters = at->size;
    for (filter **each = model->filters; each < model->filters + FILTERD_ENGINES; each++)
        if (*each)
            (*each)->state_at =
                take(&at->size, ((*each)->state_bytes + sizeof(double) - 1) / sizeof(double));
    at->last = take(&at->size, model->info.layout.size);
}

static void lay_out(filterd_model *model)
{
    size_t m = model->info.channels;
    filterd_layout *layout = &model->info.layout;
    *layout = (filterd_layout){.size = m};
    for (filterd_engine_kind kind = 0; kind < FILTERD_ENGINES; kind++) {
        size_t n = model->filters[kind] ? model->filters[kind]->states : 0;
        if (!n)
            continue;
        filterd_engine_layout *part = &layout->engine[kind];
        part->states = n;
        part->mean = take(&layout->size, n);
        part->cov = take(&layout->size, n * n);
        if (kind != FILTERD_FILTERFORMER) {
            part->innovation = take(&layout->size, m);
            part->nis = take(&layout->size, 1);
            part->loglik = take(&layout->size, 1);
        } else if (n == model->system.states && model->info.exact) {
            part->w2 = take(&layout->size, 1);
        }
        if (kind == FILTERD_VARIATIONAL) {
            part->denoised_mean = take(&layout->size, m);
            part->denoised_cov = take(&layout->size, m * m);
        }
    }
    layout->out = take(&layout->size, model->info.outputs);
    model->info.width = take(&layout->size, model->given_count);
    lay_out_stream(model);
}

static bool choose_history(const model_build *build, size_t asked)
{
    const filterd_spec *spec = build->spec;
    if (spec->history > FILTERD_MAX_HISTORY)
        return filterd_fail(build->error, 0, "`history` may be at most %d", FILTERD_MAX_HISTORY);
    if (spec->history == 0 && spec->late)
        return filterd_fail(build->error, 0, "`late` needs a `history` above 0");
    filterd_model *model = build->model;
    model->tick_limit = spec->history >= 0          ? (size_t)spec->history
                        : spec->late || model->lags ? DEFAULT_HISTORY
                                                    : 0;
    model->info.history = asked ? asked : model->tick_limit;
    return true;
}

filterd_model *model_compile(const filterd_spec *spec, const filterd_model_options *options,
                             filterd_error *error)
{
    static const filterd_model_options defaults;
    options = options ? options : &defaults;
    arena *pool = arena_new();
    filterd_model *model = arena_alloc(pool, 1, sizeof *model);
    model->pool = pool;
    model->info.spec = filterd_spec_retain(spec);
    atomic_init(&model->references, 1);
    describe(model, options);

    model_build build = {model, spec, error};
    bool compiled = names_check(&build) && observed_compile(&build) && alarms_compile(&build) &&
                    instrument_compile(&build) && equations_compile(&build) &&
                    terms_compile(&build) && choose_history(&build, options->history);
    if (compiled)
        note_what_is_read(model);
    if (!compiled || !adapted_check(&build)) {
        filterd_model_release(model);
        return NULL;
    }
    deviations_list_givens(model);
    lay_out(model);
    model->info.system_hash = fingerprint_of(model);
    return model;
}

void filter_attach(filterd_model *model, filterd_engine_kind kind, filter *made)
{
    model->filters[kind] = made;
    lay_out(model);
    if (made && made->system_hash == model->info.system_hash)
        return;
    const char *before = model->info.warning;
    model->flags |= FILTERD_FLAG_STALE;
    model->info.warning =
        arena_printf(model->pool, "%s%sthe %s weights were trained for %s; train them again",
                     before ? before : "", before ? "; " : "", filterd_engine_name(kind),
                     made ? "another system, so they are stale"
                          : "other channels or states, so they are left out");
}

const filterd_model *filterd_model_retain(const filterd_model *model)
{
    atomic_fetch_add(&((filterd_model *)model)->references, 1);
    return model;
}

void filterd_model_release(const filterd_model *model)
{
    if (!model || atomic_fetch_sub(&((filterd_model *)model)->references, 1) != 1)
        return;
    for (size_t kind = 0; kind < FILTERD_ENGINES; kind++)
        if (model->filters[kind])
            model->filters[kind]->methods->free(model->filters[kind]);
    filterd_spec_release(model->info.spec);
    arena_free(model->pool);
}

const filterd_model_info *filterd_model_describe(const filterd_model *model)
{
    return &model->info;
}
