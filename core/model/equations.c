/* Compiles `signal`, `path`, `samples`, `steps` and `prior` into one system. */

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/memory.h"
#include "core/model/affine.h"
#include "core/model/build.h"

/* A mean is followed by its slope in the state, as c is by F. */
typedef enum {
    ROLE_OTHER,
    ROLE_MEAN,
    ROLE_SLOPE,
    ROLE_NOISE /* R, to which rounding adds */
} block_role;

/* Where a block goes among the coefficients. A vector has no stride. */
typedef struct {
    const filterd_block *block;
    const char *name;
    model_stage_kind stage;
    block_role role;
    size_t rows, cols, offset, stride;
    const char *shape; /* in words */
} placement;

static bool check_sections(const model_build *build)
{
    const filterd_spec *spec = build->spec;
    filterd_error *error = build->error;
    int moves = spec->signal.line ? spec->signal.line : spec->steps.line;
    int reads = spec->path.line ? spec->path.line : spec->samples.line;
    if (spec->signal.line && spec->steps.line)
        return filterd_fail(error, spec->steps.line, "give `signal` or `steps`, not both");
    if (spec->path.line && spec->samples.line)
        return filterd_fail(error, spec->samples.line, "give `path` or `samples`, not both");
    if (spec->steps.line && spec->path.line)
        return filterd_fail(error, spec->steps.line,
                            "`steps` goes with `samples`, and `path` with `signal`");
    if (!reads)
        return filterd_fail(error, moves,
                            "add `samples` or `path`, to say how the state is observed");
    if (!moves)
        return filterd_fail(
            error, reads,
            "add `signal` or `steps`, to say how the state moves; `signal: {}` keeps it constant");
    if (!spec->state.count)
        return filterd_fail(error, moves,
                            "`state` must name the hidden signal, as in `state: [level]`");
    if (spec->prior.kind == FILTERD_PRIOR_ABSENT)
        return filterd_fail(
            error, moves, "add a `prior`: `diffuse`, `stationary` or `{mean: [...], cov: [...]}`");
    return true;
}

static bool has_shape(const placement *at)
{
    const filterd_block *block = at->block;
    switch (block->form) {
    case FILTERD_BLOCK_SCALAR:
        return at->rows * at->cols == 1;
    case FILTERD_BLOCK_LIST: /* one row or one column, whichever is wanted */
        return (at->rows == 1 || at->cols == 1) && block->rows == at->rows * at->cols;
    default:
        return block->rows == at->rows && block->cols == at->cols;
    }
}

static bool fail_shape(const model_build *build, const placement *at)
{
    const filterd_block *block = at->block;
    char found[64] = "one entry";
    if (block->form == FILTERD_BLOCK_LIST)
        snprintf(found, sizeof found, "a list of %zu", block->rows);
    else if (block->form != FILTERD_BLOCK_SCALAR)
        snprintf(found, sizeof found, "%zu x %zu", block->rows, block->cols);
    if (!at->stride)
        return filterd_fail(build->error, block->line, "%s is %s; it must be a list of %zu (%s)",
                            at->name, found, at->rows, at->shape);
    return filterd_fail(build->error, block->line,
                        "%s is %s; it must be %zu x %zu (%s), as a list of rows%s", at->name, found,
                        at->rows, at->cols, at->shape,
                        at->rows == at->cols ? " or {diag: [...]}" : "");
}

static void add_to_stage(model_stage *stage, const formula *entry, size_t coefficient)
{
    size_t k = 0;
    while (k < stage->formula_count && strcmp(stage->formulas[k].code, entry->code) != 0)
        k++;
    if (k == stage->formula_count)
        stage->formulas[stage->formula_count++] = *entry;
    stage->entries[stage->entry_count++] = (struct model_entry){coefficient, k};
}

static bool set_coefficient(const model_build *build, const placement *at, filterd_text text,
                            size_t coefficient, const formula *entry)
{
    reference_system *sys = &build->model->system;
    if (entry->code) {
        sys->varies[coefficient] = true;
        add_to_stage(&build->model->stages[at->stage], entry, coefficient);
        return true;
    }
    bool diffuse = at->offset == sys->prior_cov && entry->value == INFINITY &&
                   (coefficient - at->offset) % (sys->states + 1) == 0;
    build->model->diffuse_prior |= diffuse;
    sys->value[coefficient] = entry->value;
    return diffuse || isfinite(entry->value) ||
           filterd_fail(build->error, text.line, "%s: `%s` has no finite value", at->name,
                        text.text);
}

/* Takes what is linear in the state out of an entry of a mean, as slopes for the row's matrix. */
static bool take_slopes(const model_build *build, const placement *at, filterd_text text,
                        formula *entry, formula *slopes)
{
    filterd_model *model = build->model;
    *entry = affine_split(model->pool, entry, model->mean_slot, model->info.states, slopes);
    for (size_t j = 0; j < model->info.states; j++)
        if (!isfinite(slopes[j].value))
            return filterd_fail(build->error, text.line, "%s: `%s` has no finite value", at->name,
                                text.text);
    return true;
}

static bool place_entry(const model_build *build, const placement *at, filterd_text text,
                        size_t row, size_t col, formula *slopes)
{
    static const model_scope scopes[STAGES] = {SCOPE_COEFFICIENT, SCOPE_STEP, SCOPE_COEFFICIENT,
                                               SCOPE_PRIOR};
    filterd_model *model = build->model;
    size_t x = model->info.states;
    size_t coefficient = at->offset + (at->stride ? row * at->stride + col : row);
    formula entry;
    if (!names_compile(build, scopes[at->stage], text, at->name, &entry))
        return false;
    if (at->role == ROLE_MEAN && formula_reads(&entry, model->mean_slot, x) &&
        !take_slopes(build, at, text, &entry, slopes + row * x))
        return false;
    if (at->role == ROLE_SLOPE) {
        if (formula_reads(&entry, model->mean_slot, x))
            return filterd_fail(build->error, text.line,
                                "%s: `%s` reads a state, which only %s may; write the whole "
                                "product there",
                                at->name, text.text, at[-1].name);
    }
    if (at->role >= ROLE_SLOPE) {
        entry = affine_sum(model->pool, &entry, &slopes[row * at->cols + col]);
        slopes[row * at->cols + col] = (formula){0};
    }
    if (!formula_reads(&entry, model->mean_slot, x))
        return set_coefficient(build, at, text, coefficient, &entry);
    model->terms.items[model->terms.count++] = (model_term){coefficient, entry};
    return true;
}

static size_t entries_of(const filterd_block *block)
{
    return block->form == FILTERD_BLOCK_ABSENT   ? 0
           : block->form == FILTERD_BLOCK_MATRIX ? block->rows * block->cols
           : block->form == FILTERD_BLOCK_SCALAR ? 1
                                                 : block->rows;
}

/* `slopes` is rows x states. A mean fills it, and the next block adds it to its own entries. For R
 * it holds the rounding instead. */
static bool place(const model_build *build, const placement *at, formula *slopes)
{
    if (at->block->form != FILTERD_BLOCK_ABSENT && !has_shape(at))
        return fail_shape(build, at);
    bool diagonal = at->block->form == FILTERD_BLOCK_DIAGONAL;
    for (size_t i = 0; at->role == ROLE_NOISE && i < at->rows * at->cols; i++)
        slopes[i] = instrument_rounding(build, i / at->cols, i % at->cols);
    for (size_t i = 0; at->cols && i < entries_of(at->block); i++)
        if (!place_entry(build, at, at->block->entries[i], diagonal ? i : i / at->cols,
                         diagonal ? i : i % at->cols, slopes))
            return false;
    for (size_t i = 0; at->role >= ROLE_SLOPE && i < at->rows * at->cols; i++) {
        if (slopes[i].code || slopes[i].value != 0)
            set_coefficient(build, at, (filterd_text){0},
                            at->offset + i / at->cols * at->stride + i % at->cols, &slopes[i]);
        slopes[i] = (formula){0};
    }
    return true;
}

static size_t columns_of(const filterd_block *block, size_t rows)
{
    if (block->form == FILTERD_BLOCK_LIST)
        return rows == 1 ? block->rows : 1;
    return block->form == FILTERD_BLOCK_SCALAR ? 1 : block->cols;
}

/* How many Brownian motions drive a pair of blocks, such as b1 and B1. */
static bool count_noises(const model_build *build, const filterd_block *of_x,
                         const filterd_block *of_y, size_t *out)
{
    const filterd_model_info *info = &build->model->info;
    const filterd_block *block = of_x->form != FILTERD_BLOCK_ABSENT ? of_x : of_y;
    *out = block->form == FILTERD_BLOCK_ABSENT
               ? 0
               : columns_of(block, block == of_x ? info->states : info->channels);
    return *out <= FILTERD_MAX_NOISES ||
           filterd_fail(build->error, block->line, "this block has %zu columns; it may have %d",
                        *out, FILTERD_MAX_NOISES);
}

static bool place_all(const model_build *build, size_t first, size_t second)
{
    const filterd_spec *spec = build->spec;
    filterd_model *model = build->model;
    const reference_system *sys = &model->system;
    size_t n = sys->n, x = sys->states, m = sys->channels, w = sys->noises;
    const char *per_state = "one for each state", *per_channel = "one for each channel";
    const placement blocks[] = {
        {&spec->signal.a0, "signal.a0", STAGE_BEFORE, ROLE_MEAN, x, 1, sys->c, 0, per_state},
        {&spec->signal.a1, "signal.a1", STAGE_BEFORE, ROLE_SLOPE, x, x, sys->F, n,
         "states x states"},
        {&spec->signal.b1, "signal.b1", STAGE_BEFORE, ROLE_OTHER, x, first, sys->G, w,
         "states x noises"},
        {&spec->signal.b2, "signal.b2", STAGE_BEFORE, ROLE_OTHER, x, second, sys->G + first, w,
         "states x noises"},
        {&spec->path.A0, "path.A0", STAGE_BEFORE, ROLE_MEAN, m, 1, sys->c + x, 0, per_channel},
        {&spec->path.A1, "path.A1", STAGE_BEFORE, ROLE_SLOPE, m, x, sys->F + x * n, n,
         "channels x states"},
        {&spec->path.B1, "path.B1", STAGE_BEFORE, ROLE_OTHER, m, first, sys->G + x * w, w,
         "channels x the columns of b1"},
        {&spec->path.B2, "path.B2", STAGE_BEFORE, ROLE_OTHER, m, second, sys->G + x * w + first, w,
         "channels x the columns of b2"},
        {&spec->steps.c, "steps.c", STAGE_STEP, ROLE_MEAN, x, 1, sys->c, 0, per_state},
        {&spec->steps.F, "steps.F", STAGE_STEP, ROLE_SLOPE, x, x, sys->F, n, "states x states"},
        {&spec->steps.Q, "steps.Q", STAGE_STEP, ROLE_OTHER, x, x, sys->G, n, "states x states"},
        {&spec->samples.h0, "samples.h0", STAGE_READ, ROLE_MEAN, m, 1, sys->h0, 0, per_channel},
        {&spec->samples.H, "samples.H", STAGE_READ, ROLE_SLOPE, m, x, sys->H, n,
         "channels x states"},
        {&spec->samples.R, "samples.R", STAGE_READ, ROLE_NOISE, m, m, sys->R, m,
         "channels x channels"},
        {&spec->prior.mean, "prior.mean", STAGE_PRIOR, ROLE_OTHER, x, 1, sys->prior_mean, 0,
         per_state},
        {&spec->prior.cov, "prior.cov", STAGE_PRIOR, ROLE_OTHER, x, x, sys->prior_cov, x,
         "states x states"},
    };
    size_t room[STAGES] = {0}, entries = 0;
    for (const placement *at = blocks; at < blocks + COUNT_OF(blocks); at++) {
        entries += entries_of(at->block);
        room[at->stage] += entries_of(at->block) * (at->role == ROLE_MEAN ? 1 + x : 1);
        room[at->stage] += at->role == ROLE_NOISE ? m * m : 0;
    }
    model->terms.items = arena_alloc(model->pool, entries, sizeof(model_term));
    for (size_t k = 0; k < STAGES; k++) {
        model->stages[k].formulas = arena_alloc(model->pool, room[k], sizeof(formula));
        model->stages[k].entries = arena_alloc(model->pool, room[k], sizeof(struct model_entry));
    }
    formula *slopes = memory_new(x > m ? x * x : m * m, sizeof *slopes);
    bool placed = true;
    for (size_t i = 0; placed && i < COUNT_OF(blocks); i++)
        placed = place(build, &blocks[i], slopes);
    free(slopes);
    return placed;
}

/* Covariances that vary are checked at each tick instead. */
static bool check_covariance(const model_build *build, const filterd_block *block, const char *name,
                             size_t offset, size_t size)
{
    const reference_system *sys = &build->model->system;
    if (system_varies(sys, offset, size * size) ||
        terms_states_read(build->model, offset, size * size))
        return true;
    arena *pool = arena_new();
    belief trial = belief_new(size, pool);
    bool valid =
        belief_set(&trial, size, arena_alloc(pool, size, sizeof(double)), sys->value + offset);
    arena_free(pool);
    return valid ||
           filterd_fail(build->error, block->line,
                        "%s is not a covariance: it must be symmetric and positive semi-definite",
                        name);
}

static bool check_prior(const model_build *build)
{
    filterd_model *model = build->model;
    reference_system *sys = &model->system;
    const model_stage *steps = &model->stages[STAGE_STEP];
    filterd_prior_kind kind = build->spec->prior.kind;
    size_t x = sys->states;
    for (size_t i = 0; kind == FILTERD_PRIOR_STATIONARY && i < steps->formula_count; i++)
        if (formula_reads(&steps->formulas[i], SLOT_DT, 1))
            return filterd_fail(build->error, build->spec->prior.line,
                                "steps that read `dt` have no one stationary law; give the "
                                "prior's mean and cov");
    for (size_t i = 0; kind == FILTERD_PRIOR_DIFFUSE && i < x; i++) {
        sys->value[sys->prior_cov + i * x + i] = INFINITY;
        model->diffuse_prior = true;
    }
    return check_covariance(build, &build->spec->prior.cov, "prior.cov", sys->prior_cov, x);
}

bool equations_compile(const model_build *build)
{
    const filterd_spec *spec = build->spec;
    filterd_model *model = build->model;
    if (!spec->signal.line && !spec->steps.line && !spec->path.line && !spec->samples.line) {
        int line = spec->gate.line ? spec->gate.line : spec->prior.line;
        return !line ||
               filterd_fail(build->error, line,
                            "`%s` is for the reference filter, which needs `signal` or `steps`",
                            spec->gate.line ? "gate" : "prior");
    }
    size_t first, second;
    if (!check_sections(build) || !count_noises(build, &spec->signal.b1, &spec->path.B1, &first) ||
        !count_noises(build, &spec->signal.b2, &spec->path.B2, &second))
        return false;

    reference_system *sys = &model->system;
    *sys = (reference_system){.states = model->info.states,
                              .channels = model->info.channels,
                              .noises = first + second,
                              .path = spec->path.line != 0,
                              .steps = spec->steps.line != 0};
    sys->n = sys->states + (sys->path ? sys->channels : 0);
    system_lay_out(sys, model->pool);
    if (!place_all(build, first, second) ||
        !check_covariance(build, &spec->samples.R, "samples.R", sys->R, sys->channels) ||
        (sys->steps && !check_covariance(build, &spec->steps.Q, "steps.Q", sys->G, sys->n)))
        return false;
    system_plan(sys, model->pool);
    model->info.has_reference = true;
    return check_prior(build);
}
