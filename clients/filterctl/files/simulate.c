#include <time.h>

#include "clients/filterctl/cli.h"
#include "core/base/duration.h"
#include "core/base/progress.h"
#include "core/simulate/schedule.h"
#include "core/simulate/simulator.h"
#include "proto/model/load.h"
#include "proto/text/csv.h"
#include "proto/text/timestamp.h"

typedef struct {
    uint64_t ticks, seed;
    int64_t start, gap; /* nanoseconds */
    bool regular;
    const char *key;
} simulation;

static void print_header(filterd_bytes *line, const filterd_spec *spec)
{
    size_t fields = spec->fields.count;
    filterd_bytes_printf(line, "t");
    for (size_t i = 0; i < fields + spec->state.count; i++) {
        filterd_bytes_printf(line, ",");
        const char *name =
            (i < fields ? spec->fields.items[i] : spec->state.items[i - fields]).text;
        /* A state may share its field's name, but a column must not, in any letter case. */
        bool shared = false;
        for (size_t j = 0; i >= fields && j < fields; j++)
            shared |= strcasecmp(name, spec->fields.items[j].text) == 0;
        char text[FILTERD_MAX_FORMULA + sizeof "true_"];
        snprintf(text, sizeof text, "%s%s", shared ? "true_" : "", name);
        csv_append_text(line, text);
    }
    filterd_bytes_printf(line, "\n");
    fwrite(line->data, 1, line->size, stdout);
}

static void print_row(filterd_bytes *line, int64_t t, const double *values, size_t count)
{
    char seconds[TIMESTAMP_SIZE];
    line->size = 0;
    filterd_bytes_printf(line, "%s", timestamp_format_seconds(t, seconds));
    for (size_t i = 0; i < count; i++) {
        filterd_bytes_append(line, ",", 1);
        csv_append_number(line, values[i]);
    }
    filterd_bytes_append(line, "\n", 1);
    fwrite(line->data, 1, line->size, stdout);
}

static bool simulate(const filterd_model *model, const simulation *plan, filterd_error *error)
{
    const filterd_model_info *info = filterd_model_describe(model);
    simulator *sim = simulator_new(model, plan->key, plan->seed, error);
    if (!sim)
        return false;
    double values[FILTERD_MAX_FIELDS + FILTERD_MAX_STATES];
    schedule times = schedule_new(plan->start, plan->gap, plan->regular, plan->seed);
    filterd_bytes line = {0};
    print_header(&line, info->spec);
    bool ok = true;
    for (uint64_t i = 0; ok && i < plan->ticks && !ferror(stdout); i++) {
        int64_t t;
        PROGRESS("%d%%", progress_percent(i, plan->ticks));
        ok = schedule_next(&times, &t, error) &&
             simulator_next(sim, t, NULL, values, values + info->fields, error);
        if (ok)
            print_row(&line, t, values, info->fields + info->states);
    }
    filterd_bytes_free(&line);
    simulator_free(sim);
    return ok;
}

static bool parse_start(const char *text, int64_t *t)
{
    if (strcmp(text, "now") == 0) {
        *t = time(NULL) * DURATION_SECOND;
        return true;
    }
    return timestamp_parse_count(text, DURATION_SECOND, t) ||
           (timestamp_parse(text, true, t) & ~TIMESTAMP_CLOCK) == TIMESTAMP_DATE;
}

static int simulate_main(const cli_command *self, int argc, char **argv)
{
    simulation plan = {.ticks = 1000, .seed = 1};
    const char *gap = "1", *start = "0";
    const cli_option options[] = {
        {"ticks", CLI_COUNT, &plan.ticks, "N", "how many (default 1000)"},
        {"dt", CLI_TEXT, &gap, "MEAN", "the mean gap: in the model's time unit, or as 20ms (1)"},
        {"regular", CLI_FLAG, &plan.regular, NULL, "equal gaps in place of exponential ones"},
        {"seed", CLI_COUNT, &plan.seed, "S", "the same seed gives the same ticks (default 1)"},
        {"start", CLI_TEXT, &start, "TIME", "of the first tick: seconds, an ISO time or now (0)"},
        {"stream", CLI_TEXT, &plan.key, "KEY", "use this stream's own parameters"},
        {0},
    };
    const char *path = cli_parse(self, argc, argv, options, NULL, 1, 1).items[0];
    if (!parse_start(start, &plan.start))
        return cli_wrong_call(self, "--start takes seconds, an ISO time or now, not '%s'", start);

    filterd_error error;
    filterd_model *model = filterd_model_load(path, &error);
    if (!model)
        return cli_report(&error);
    int status = CLI_DONE;
    if (!duration_parse(gap, filterd_model_describe(model)->spec->time_unit, &plan.gap) ||
        !plan.gap)
        status = cli_wrong_call(self, "--dt takes a length of time above 0, not '%s'", gap);
    else if (!simulate(model, &plan, &error))
        status = cli_fail("%s: %s", path, error.message);
    filterd_model_release(model);
    return status;
}

const cli_command simulate_command = {
    "simulate",
    "MODEL.yaml",
    "Draw ticks and their true state from a model",
    "Prints CSV: t in seconds, the model's fields, then its states.\n",
    simulate_main,
};
