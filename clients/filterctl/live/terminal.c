#include "clients/filterctl/live/terminal.h"

#include <inttypes.h>
#include <math.h>
#include <time.h>

#include "clients/filterctl/live/remote.h"
#include "core/base/duration.h"

enum {
    HEADING_EVERY = 40, /* lines: about a screen */
    TIME_WIDTH = 23,
    NAME_WIDTH = 14, /* at least; it grows */
    SEQ_WIDTH = 6,
    STATE_WIDTH = 7, /* likewise */
    NUMBER_WIDTH = 11,
    SD_WIDTH = 6,
    LAW_WIDTH = NUMBER_WIDTH + 3 + SD_WIDTH,
};

const char *terminal_time(int64_t t, char out[TERMINAL_TIME_SIZE])
{
    int64_t rest = (t % DURATION_SECOND + DURATION_SECOND) % DURATION_SECOND;
    time_t seconds = t / DURATION_SECOND - (t % DURATION_SECOND < 0);
    struct tm date;
    size_t size = strftime(out, TERMINAL_TIME_SIZE, "%F %T", gmtime_r(&seconds, &date));
    snprintf(out + size, TERMINAL_TIME_SIZE - size, ".%03d", (int)(rest / 1000000));
    return out;
}

static void print_heading(const estimate_table *table)
{
    printf("%-*s %-*s %*s %*s %-*s", TIME_WIDTH, "time (UTC)", table->name_width, "stream",
           SEQ_WIDTH, "seq", NUMBER_WIDTH, "reading", table->state_width, "state");
    for (filterd_engine_kind kind = 0; kind < FILTERD_ENGINES; kind++)
        if (table->engines >> kind & 1)
            printf(" %*s%*s", LAW_WIDTH - 4, filterd_engine_name(kind), 4, "");
    printf("\n");
}

static void print_reading(double value, bool present)
{
    if (present && !isnan(value))
        printf(" %*.*g", NUMBER_WIDTH, fabs(value) >= 1 && fabs(value) < 1e8 ? 8 : 5, value);
    else
        printf(" %*s", NUMBER_WIDTH, present ? "-" : "");
}

/* The mean down to the second digit of its deviation. */
static void print_law(double mean, double variance)
{
    double sd = sqrt(variance), decimals = fmax(0, 1 - floor(log10(sd)));
    if (isnan(mean) || isnan(sd))
        printf(" %*s%*s", NUMBER_WIDTH, "-", LAW_WIDTH - NUMBER_WIDTH, "");
    else if (decimals <= 5 && fabs(mean) + sd < 1e7)
        printf(" %*.*f ± %-*.*f", NUMBER_WIDTH, (int)decimals, mean, SD_WIDTH, (int)decimals, sd);
    else
        printf(" %*.6g ± %-*.2g", NUMBER_WIDTH, mean, SD_WIDTH, sd);
}

static void print_state(const estimate_table *table, const filterd_update *update, size_t i)
{
    const double *values = update->estimate.values;
    for (filterd_engine_kind kind = 0; kind < FILTERD_ENGINES; kind++) {
        const filterd_engine_layout *at = &update->layout.engine[kind];
        if (update->estimate.engines >> kind & 1 && i < at->states)
            print_law(values[at->mean + i], values[at->cov + i * at->states + i]);
        else if (table->engines >> kind & 1)
            printf(" %*s", LAW_WIDTH, "");
    }
}

static void print_notes(const filterd_update *update)
{
    for (size_t i = 0; i < update->outputs; i++)
        printf(" %s=%.7g", update->output_names[i],
               update->estimate.values[update->layout.out + i]);
    for (unsigned bit = 0; bit < FILTERD_FLAG_COUNT; bit++)
        if (update->estimate.flags >> bit & 1)
            printf(" [%s]", filterd_flag_name(bit));
}

/* Widens the table for this estimate, and returns its largest number of states. */
static size_t make_room(estimate_table *table, const filterd_update *update, const json_t *names)
{
    size_t states = 0;
    uint32_t engines = table->engines;
    for (filterd_engine_kind kind = 0; kind < FILTERD_ENGINES; kind++) {
        size_t own = update->layout.engine[kind].states;
        engines |= (uint32_t)(own > 0) << kind;
        states = own > states ? own : states;
    }
    int width = (int)fmax((double)strlen(update->stream), NAME_WIDTH);
    int state_width = (int)fmax(table->state_width, STATE_WIDTH);
    for (size_t i = 0; i < json_array_size(names); i++)
        state_width = (int)fmax(state_width, (double)json_string_length(json_array_get(names, i)));
    if (engines != table->engines || width > table->name_width ||
        state_width > table->state_width || table->lines >= HEADING_EVERY) {
        table->engines = engines;
        table->name_width = width > table->name_width ? width : table->name_width;
        table->state_width = state_width;
        table->lines = 0;
        print_heading(table);
    }
    return states;
}

void terminal_print_estimate(estimate_table *table, const filterd_update *update)
{
    const filterd_estimate *estimate = &update->estimate;
    const json_t *model = remote_find_model(table->models, update->stream, NULL);
    table->outdated |= strcmp(remote_text(model, "hash"), update->model) != 0;
    const json_t *names = json_object_get(model, "state");
    size_t states = make_room(table, update, names);
    char time[TERMINAL_TIME_SIZE];
    for (size_t i = 0; i < states || i < update->channels; i++, table->lines++) {
        if (i == 0)
            printf("%s %-*s %*" PRIu64, terminal_time(estimate->t, time), table->name_width,
                   update->stream, SEQ_WIDTH, estimate->seq);
        else
            printf("%*s", TIME_WIDTH + table->name_width + SEQ_WIDTH + 2, "");
        print_reading(i < update->channels ? estimate->values[i] : 0, i < update->channels);
        if (i < states) {
            const char *name = json_string_value(json_array_get(names, i));
            printf(" %-*s", table->state_width, name ? name : "");
            print_state(table, update, i);
        }
        if (i == 0)
            print_notes(update);
        printf("\n");
    }
}

void terminal_print_event(const char *json)
{
    json_t *event = json_loads(json, 0, NULL);
    const char *kind = remote_text(event, "event");
    char time[TERMINAL_TIME_SIZE];
    printf("%s ", terminal_time(json_integer_value(json_object_get(event, "t")), time));
    if (strcmp(kind, "alarm") == 0)
        printf("%s: alarm %s is %s\n", remote_text(event, "stream"), remote_text(event, "alarm"),
               json_is_true(json_object_get(event, "on")) ? "ON" : "off");
    else if (strcmp(kind, "model") != 0)
        printf("%s: %s\n", remote_text(event, "stream"), kind);
    else if (*remote_text(event, "error"))
        printf("model %s: %s\n", remote_text(event, "name"), remote_text(event, "error"));
    else
        printf("model %s is %s\n", remote_text(event, "name"),
               *remote_text(event, "hash") ? remote_text(event, "hash") : "gone");
    json_decref(event);
}
