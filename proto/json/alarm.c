#include "proto/json/alarm.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <xxhash.h>

#include "proto/text/json.h"
#include "proto/text/timestamp.h"

#define SUMMARY_VALUES 6 /* as many as a person takes in */

typedef struct {
    size_t count;
    struct {
        const char *name;
        double value;
    } items[FILTERD_MAX_CHANNELS + FILTERD_MAX_STATES + FILTERD_MAX_OUTPUTS];
} named_values;

/* As in formulas, a later name hides an earlier one. */
static void add_value(named_values *values, const char *name, double value)
{
    size_t i = 0;
    while (i < values->count && strcmp(values->items[i].name, name) != 0)
        i++;
    values->count += i == values->count;
    values->items[i].name = name;
    values->items[i].value = value;
}

/* The channels, the states' means and the outputs. */
static void gather(const alarm_notice *notice, named_values *out)
{
    out->count = 0;
    if (!notice->estimate || !notice->estimate->values)
        return;
    const filterd_model_info *info = notice->info;
    const double *values = notice->estimate->values;
    const filterd_engine_layout *engine =
        &info->layout.engine[info->has_reference ? FILTERD_REFERENCE : FILTERD_FILTERFORMER];
    for (size_t i = 0; i < info->channels; i++)
        add_value(out, info->channel_names[i], values[i]);
    for (size_t i = 0; i < engine->states && i < info->spec->state.count; i++)
        add_value(out, info->spec->state.items[i].text, values[engine->mean + i]);
    for (size_t i = 0; i < info->outputs; i++)
        add_value(out, info->spec->outputs.items[i].name.text, values[info->layout.out + i]);
}

/* It hashes the estimate's time and not the notice's, so that a `silent` which is raised again
 * after a restart keeps its id. */
const char *alarm_id(const alarm_notice *notice, char id[ALARM_ID_SIZE])
{
    uint64_t parts[] = {XXH3_64bits(notice->stream, strlen(notice->stream)),
                        XXH3_64bits(notice->alarm, strlen(notice->alarm)), notice->on, notice->seq,
                        (uint64_t)(notice->estimate ? notice->estimate->t : notice->t)};
    XXH128_hash_t hash = XXH3_128bits(parts, sizeof parts);
    snprintf(id, ALARM_ID_SIZE, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
    return id;
}

const char *alarm_summary(const alarm_notice *notice, char text[ALARM_SUMMARY_SIZE])
{
    named_values values;
    gather(notice, &values);
    size_t shown = 0, used = (size_t)snprintf(text, ALARM_SUMMARY_SIZE, "%.200s is %s",
                                              notice->alarm, notice->on ? "on" : "off");
    for (size_t i = 0; i < values.count && shown < SUMMARY_VALUES; i++)
        if (isfinite(values.items[i].value))
            used += (size_t)snprintf(text + used, ALARM_SUMMARY_SIZE - used, "%s%.64s %.6g",
                                     shown++ ? ", " : " (", values.items[i].name,
                                     values.items[i].value);
    snprintf(text + used, ALARM_SUMMARY_SIZE - used, "%s", shown ? ")" : "");
    return text;
}

/* Senders choose a stream's name, and chat services read markup. Between backticks no link or
 * mention is made of it, and Slack wants these three as entities. */
static void write_chat_name(filterd_bytes *out, const char *name)
{
    filterd_json_raw(out, "`");
    for (; *name; name++)
        filterd_json_raw(out, *name == '&'   ? "&amp;"
                              : *name == '<' ? "&lt;"
                              : *name == '>' ? "&gt;"
                              : *name == '`' ? "'"
                                             : (char[]){*name, '\0'});
    filterd_json_raw(out, "`: ");
}

void alarm_write_json(filterd_bytes *out, const alarm_notice *notice)
{
    char id[ALARM_ID_SIZE], time[TIMESTAMP_SIZE], summary[ALARM_SUMMARY_SIZE];
    filterd_bytes_printf(out, "{\"id\":\"%s\",\"stream\":", alarm_id(notice, id));
    filterd_json_string(out, notice->stream);
    filterd_json_raw(out, ",\"alarm\":");
    filterd_json_string(out, notice->alarm);
    filterd_bytes_printf(
        out, ",\"on\":%s,\"time\":\"%s\",\"t\":%" PRId64 ",\"seq\":%" PRIu64 ",\"values\":{",
        notice->on ? "true" : "false", timestamp_format_iso(notice->t, time), notice->t,
        notice->seq);
    named_values values;
    gather(notice, &values);
    for (size_t i = 0; i < values.count; i++) {
        filterd_json_raw(out, i ? "," : "");
        filterd_json_string(out, values.items[i].name);
        filterd_json_raw(out, ":");
        filterd_json_number(out, values.items[i].value);
    }
    filterd_bytes text = {0};
    write_chat_name(&text, notice->stream);
    filterd_json_raw(&text, alarm_summary(notice, summary));
    filterd_json_raw(out, "},\"text\":");
    filterd_json_string_sized(out, (const char *)text.data, text.size);
    filterd_json_raw(out, "}");
    out->failed |= text.failed;
    filterd_bytes_free(&text);
}
