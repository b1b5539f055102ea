#include "clients/filterctl/learn/streams.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "core/base/arena.h"
#include "core/base/duration.h"
#include "core/base/memory.h"
#include "core/base/progress.h"
#include "core/base/rng.h"
#include "core/simulate/simulator.h"
#include "proto/text/file_fields.h"

/* Training draws from branch 0, so that one seed never gives both the same path. */
#define SIMULATION_BRANCH 1

static filterd_series *add_series(stream_set *set)
{
    set->series = memory_resize(set->series, set->count + 1, sizeof *set->series);
    return &set->series[set->count++];
}

/* A column that is read as a field holds a reading, and not the truth. */
static bool names_field(const filterd_spec *spec, const char *name)
{
    for (size_t f = 0; f < spec->fields.count; f++)
        if (strcasecmp(spec->fields.items[f].text, name) == 0)
            return true;
    return false;
}

static bool check_labels(const stream_set *set, const filterd_spec *spec, filterd_error *error)
{
    for (size_t i = 0; i < spec->state.count; i++) {
        const char *name = spec->state.items[i].text;
        bool found = false;
        for (size_t d = 0; d < set->dataset_count; d++)
            found |= set->datasets[d].columns[spec->fields.count + i] != NULL;
        if (names_field(spec, name))
            return filterd_fail(error, 0, "`%s` is both a field and a state; rename one", name);
        if (!found)
            return filterd_fail(error, 0,
                                "--labels needs a column for the state `%s`; if it has another "
                                "name, give --map %s=COLUMN",
                                name, name);
    }
    return true;
}

bool streams_read(stream_set *set, const filterd_spec *spec, const tick_input *input,
                  label_use labels, filterd_error *error)
{
    filterd_wanted wanted = {0};
    filterd_wanted_add_fields(&wanted, spec);
    /* Where a field has a state's name, `simulate` heads the state's column true_NAME. */
    arena *names = arena_new();
    for (size_t i = 0; labels != LABELS_NONE && i < spec->state.count; i++) {
        const char *name = spec->state.items[i].text;
        filterd_wanted_add(
            &wanted, names_field(spec, name) ? arena_printf(names, "true_%s", name) : name, true);
    }
    if (set->faults)
        filterd_wanted_add(&wanted, set->faults, false);

    cli_arguments files = input->files;
    bool read = true,
         together = input->journal.dir ||
                    file_fields_are_spread(files.items, files.count, &input->reading, &wanted);
    size_t count = together ? 1 : files.count;
    set->datasets = memory_new(count + 1, sizeof *set->datasets);
    for (; set->dataset_count < count; set->dataset_count++) {
        filterd_dataset *dataset = &set->datasets[set->dataset_count];
        read = dataset_read(together ? input_open(input, &wanted, error)
                                     : tick_source_file(files.items[set->dataset_count],
                                                        &input->reading, &wanted, error),
                            dataset, error);
        if (!read)
            break;
        for (size_t i = 0; i < dataset->count; i++)
            *add_series(set) = dataset->series[i];
    }
    arena_free(names);
    return read && (labels != LABELS_NEEDED || check_labels(set, spec, error));
}

static bool simulate_stream(filterd_series *series, const filterd_model *model,
                            const stream_recipe *recipe, size_t most, rng *random,
                            filterd_error *error)
{
    const filterd_model_info *info = filterd_model_describe(model);
    *series = (filterd_series){.width = info->fields + info->states};
    simulator *sim = simulator_new(model, NULL, rng_bits(random), error);
    if (!sim)
        return false;
    bool drawn = true;
    size_t capacity = 0;
    double age = 0;
    while (drawn && series->count < most && (recipe->duration == 0 || age <= recipe->duration)) {
        if (series->count == capacity) {
            capacity = 2 * capacity + 256;
            series->t = memory_resize(series->t, capacity, sizeof *series->t);
            series->values =
                memory_resize(series->values, capacity, series->width * sizeof(double));
        }
        PROGRESS("simulating, %d%%",
                 progress_percent(recipe->ticks - most + series->count, recipe->ticks));
        double t = age * (double)info->spec->time_unit;
        double *values = series->values + series->count * series->width;
        drawn = (t < 0x1p63 || filterd_fail(error, 0, "the ticks would span over 292 years")) &&
                simulator_next(sim, series->t[series->count++] = llround(t), NULL, values,
                               values + info->fields, error);
        age += recipe->gap * (recipe->regular ? 1 : rng_exponential(random));
    }
    simulator_free(sim);
    return drawn;
}

bool streams_simulate(stream_set *set, const filterd_model *model, const stream_recipe *recipe,
                      filterd_error *error)
{
    rng random = rng_new(recipe->seed, SIMULATION_BRANCH);
    for (size_t ticks = 0; ticks < recipe->ticks; ticks += set->series[set->count - 1].count)
        if (!simulate_stream(add_series(set), model, recipe, recipe->ticks - ticks, &random, error))
            return false;
    return true;
}

void streams_free(stream_set *set)
{
    for (size_t d = 0; d < set->dataset_count; d++)
        filterd_dataset_free(&set->datasets[d]);
    for (size_t i = 0; !set->datasets && i < set->count; i++) {
        free(set->series[i].t);
        free(set->series[i].values);
    }
    free(set->datasets);
    free(set->series);
}

double streams_gap(const char *text, const filterd_spec *spec)
{
    int64_t gap = 0;
    if (text && (!duration_parse(text, spec->time_unit, &gap) || gap == 0))
        return -1;
    return (double)gap / (double)spec->time_unit;
}
