#include "clients/lib/binding.h"

#include <math.h>
#include <stdlib.h>

#include "clients/lib/host.h"
#include "core/base/duration.h"
#include "core/simulate/schedule.h"
#include "core/simulate/simulator.h"
#include "proto/rpc/pack.h"
#include "proto/rpc/template.h"
#include "proto/text/cell.h"
#include "proto/text/file.h"

filterd_model *filterd_binding_model(const filterd_source *source, const char *yaml_path,
                                     bool keep_all, filterd_error *error)
{
    locale_t before = host_enter();
    filterd_model_options options = {.history = keep_all ? SIZE_MAX : 0};
    filterd_model *model = filterd_model_from_source(source, yaml_path, &options, error);
    host_leave(before);
    return model;
}

static void begin_list(filterd_bytes *out, const char *key, size_t count)
{
    pack_text(out, key);
    pack_array(out, count);
}

void filterd_binding_describe(const filterd_model *model, filterd_bytes *out)
{
    const filterd_model_info *info = filterd_model_describe(model);
    const filterd_spec *spec = info->spec;
    pack_map(out, 9);
    pack_text(out, "layout");
    rpc_template *form = rpc_template_new(model);
    rpc_template_layout(form, out);
    rpc_template_free(form);

    begin_list(out, "fields", spec->fields.count);
    for (size_t i = 0; i < spec->fields.count; i++)
        pack_text(out, spec->fields.items[i].text);
    begin_list(out, "defaults", spec->defaults.count);
    for (size_t i = 0; i < spec->defaults.count; i++)
        pack_text(out, spec->defaults.items[i].name.text);
    begin_list(out, "channels", info->channels);
    for (size_t i = 0; i < info->channels; i++)
        pack_text(out, info->channel_names[i]);
    begin_list(out, "state", spec->state.count);
    for (size_t i = 0; i < spec->state.count; i++)
        pack_text(out, spec->state.items[i].text);
    begin_list(out, "alarms", info->alarms);
    for (size_t i = 0; i < info->alarms; i++)
        pack_text(out, spec->alarms.items[i].name.text);

    pack_text(out, "params");
    pack_map(out, spec->param_count);
    for (size_t i = 0; i < spec->param_count; i++)
        pack_key_real(out, spec->params[i].name.text, info->params[i]);
    pack_key_int(out, "time_unit", spec->time_unit);
    pack_key_text(out, "warning", info->warning);
}

/* Column by column, so that each is written in one run. */
static void add_rows(filterd_estimate_table *out, const filterd_estimate *estimates, size_t count)
{
    size_t first = out->count;
    for (size_t i = 0; i < count; i++) {
        out->seq[first + i] = estimates[i].seq;
        out->t[first + i] = estimates[i].t;
        out->flags[first + i] = estimates[i].flags;
        out->engines[first + i] = estimates[i].engines;
    }
    for (size_t i = 0; out->alarms && i < count; i++)
        out->alarms[first + i] = estimates[i].alarms;
    for (size_t c = 0; c < out->columns; c++) {
        double *column = out->values + c * out->capacity + first;
        size_t offset = out->picks[c].offset, roots = out->picks[c].root ? count : 0;
        for (size_t i = 0; i < count; i++)
            column[i] = estimates[i].values[offset];
#pragma omp simd
        for (size_t i = 0; i < roots; i++)
            column[i] = sqrt(column[i]);
    }
    out->count += count;
}

void filterd_binding_run(filterd_engine *engine, filterd_stream *const *streams,
                         const filterd_tick_table *ticks, size_t first, size_t end,
                         filterd_estimate_table *out, filterd_bytes *refusals)
{
    filterd_tick batch[FILTERD_MAX_BATCH];
    for (size_t count; first < end; first += count) {
        count = end - first < FILTERD_MAX_BATCH ? end - first : FILTERD_MAX_BATCH;
        for (size_t i = 0, row = first; i < count; i++, row++)
            batch[i] = (filterd_tick){streams[ticks->stream ? ticks->stream[row] : 0],
                                      ticks->t[row], ticks->values + row * ticks->width};
        const filterd_estimate *estimates = filterd_engine_run(engine, batch, count);
        for (size_t from = 0, to = 0; from < count; from = ++to) {
            while (to < count && estimates[to].status == FILTERD_ACCEPTED)
                to++;
            if (out)
                add_rows(out, estimates + from, to - from);
            if (to == count)
                break;
            filterd_refused_tick refusal = {first + to, filterd_status_code(estimates[to].status),
                                            estimates[to].cause};
            filterd_bytes_append(refusals, &refusal, sizeof refusal);
        }
    }
}

bool filterd_binding_smooth(filterd_engine *engine, const filterd_stream *stream,
                            filterd_estimate_table *out, filterd_error *error)
{
    size_t count;
    filterd_estimate *estimates =
        filterd_engine_smooth(engine, stream, out->capacity - out->count, &count, error);
    if (!estimates)
        return false;
    add_rows(out, estimates, count);
    free(estimates);
    return true;
}

bool filterd_binding_simulate(const filterd_model *model, const filterd_simulation *plan,
                              int64_t *t, double *values, filterd_error *error)
{
    const filterd_model_info *info = filterd_model_describe(model);
    simulator *sim = simulator_new(model, plan->key, plan->seed, error);
    if (!sim)
        return false;
    schedule times = schedule_new(plan->start, plan->gap, plan->regular, plan->seed);
    bool ok = true;
    for (size_t i = 0; ok && i < plan->ticks; i++, values += info->fields + info->states)
        ok = schedule_next(&times, &t[i], error) &&
             simulator_next(sim, t[i], NULL, values, values + info->fields, error);
    simulator_free(sim);
    return ok;
}

bool filterd_binding_write(const char *path, const void *data, size_t size, filterd_error *error)
{
    return filterd_file_write(path, data, size, error);
}

bool filterd_binding_duration(const char *text, int64_t bare_unit, int64_t *nanoseconds,
                              filterd_error *error)
{
    locale_t before = host_enter();
    bool ok = duration_parse(text, bare_unit, nanoseconds);
    host_leave(before);
    return ok || filterd_fail(error, 0, "'%s' is no length of time: give " DURATION_HELP, text);
}

int filterd_binding_match(const char *header, const char *field)
{
    return cell_name_match(header, field);
}
