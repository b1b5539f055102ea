/* The parts of eval's report that an option asks for: forecasts, and alarms against faults. */
#include <math.h>

#include "clients/filterctl/learn/report.h"
#include "core/base/duration.h"
#include "core/learn/faults.h"
#include "proto/text/json.h"

static void json_member(filterd_bytes *out, const char *name, double value)
{
    filterd_bytes_printf(out, ",\"%s\":", name);
    filterd_json_number(out, value);
}

static void text_share(filterd_bytes *out, double share)
{
    if (isnan(share))
        filterd_bytes_printf(out, " %11s", "-");
    else
        filterd_bytes_printf(out, " %10.1f%%", 100 * share);
}

static const char *forecaster_name(size_t k)
{
    return k == FORECAST_LAST_VALUE    ? "last_value"
           : k == FORECAST_LAST_SEASON ? "last_season"
                                       : filterd_engine_name((filterd_engine_kind)k);
}

static void json_forecast(const forecast_score *score, size_t channel, filterd_bytes *out)
{
    for (size_t k = 0; k < FORECASTERS; k++) {
        const forecast_error *error = &score->errors[channel][k];
        if (!error->count)
            continue;
        filterd_bytes_printf(out, ",\"%s\":{\"ticks\":%zu", forecaster_name(k), error->count);
        json_member(out, "mae", error->mae);
        json_member(out, "rmse", error->rmse);
        if (k < FILTERD_ENGINES)
            json_member(out, "coverage", error->coverage);
        if (k == FORECAST_LAST_SEASON)
            json_member(out, "season", (double)score->season[channel] / DURATION_SECOND);
        filterd_json_raw(out, "}");
    }
}

static void text_forecast(const forecast_score *score, size_t channel, const char *name,
                          filterd_bytes *out)
{
    char text[DURATION_SIZE];
    filterd_bytes_printf(out, "\nForecasting %s %s ahead\n%24s %11s %11s %11s %11s\n", name,
                         duration_format(score->horizon, text), "", "ticks", "mae", "rmse",
                         "coverage");
    if (!score->errors[channel][FORECAST_LAST_VALUE].count)
        filterd_bytes_printf(out, "  No reading has a forecast from that long before.\n");
    for (size_t k = 0; k < FORECASTERS; k++) {
        const forecast_error *error = &score->errors[channel][k];
        if (!error->count)
            continue;
        filterd_bytes_printf(
            out, "  %-12s%-10s %11zu %11.4g %11.4g", forecaster_name(k),
            k == FORECAST_LAST_SEASON ? duration_format(score->season[channel], text) : "",
            error->count, error->mae, error->rmse);
        text_share(out, error->coverage);
        filterd_json_raw(out, "\n");
    }
}

void report_forecasts(const filterd_model_info *info, const forecast_score *scores, size_t count,
                      bool json, filterd_bytes *out)
{
    filterd_json_raw(out, json ? ",\"forecasts\":[" : "");
    for (size_t i = 0; i < count * info->channels; i++) {
        const forecast_score *score = &scores[i / info->channels];
        size_t channel = i % info->channels;
        if (!json) {
            text_forecast(score, channel, info->channel_names[channel], out);
            continue;
        }
        filterd_json_raw(out, i ? ",{\"channel\":" : "{\"channel\":");
        filterd_json_string(out, info->channel_names[channel]);
        json_member(out, "horizon", (double)score->horizon / DURATION_SECOND);
        json_forecast(score, channel, out);
        filterd_json_raw(out, "}");
    }
    filterd_json_raw(out, json ? "]" : "");
}

static void json_faults(fault_score score, filterd_bytes *out)
{
    filterd_bytes_printf(out, "{\"hits\":%zu,\"misses\":%zu,\"false_alarms\":%zu", score.hits,
                         score.misses, score.false_alarms);
    json_member(out, "delay", score.delay);
    json_member(out, "f1", score.f1);
    json_member(out, "false_share", score.false_share);
    filterd_json_raw(out, "}");
}

static void text_faults(const char *name, int width, fault_score score, filterd_bytes *out)
{
    filterd_bytes_printf(out, "  %-*s %7zu %7zu %12zu", width, name, score.hits, score.misses,
                         score.false_alarms);
    if (score.hits)
        filterd_bytes_printf(out, " %9.4gs %7.3f", score.delay, score.f1);
    else
        filterd_bytes_printf(out, " %10s %7s", "-", "-");
    text_share(out, score.false_share);
    filterd_json_raw(out, "\n");
}

void report_faults(const scoreboard *board, bool json, filterd_bytes *out)
{
    const filterd_model_info *info = board->info;
    int width = 22;
    for (size_t i = 0; i < info->alarms; i++)
        width = (int)fmax(width, (double)strlen(info->spec->alarms.items[i].name.text));
    if (json)
        filterd_json_raw(out, ",\"faults\":{\"alarms\":{");
    else
        filterd_bytes_printf(out, "\n%-*s %7s %7s %12s %10s %7s %11s\n", width + 2,
                             "Finding the faults", "hits", "misses", "false_alarms", "delay", "f1",
                             "false_share");
    for (size_t i = 0; i < info->alarms; i++) {
        const char *name = info->spec->alarms.items[i].name.text;
        fault_score score = score_faults(board, UINT64_C(1) << i);
        if (!json) {
            text_faults(name, width, score, out);
            continue;
        }
        filterd_json_raw(out, i ? "," : "");
        filterd_json_string(out, name);
        filterd_json_raw(out, ":");
        json_faults(score, out);
    }
    if (json) {
        filterd_json_raw(out, "},\"any\":");
        json_faults(score_faults(board, UINT64_MAX), out);
        filterd_json_raw(out, "}");
    } else {
        text_faults("any alarm", width, score_faults(board, UINT64_MAX), out);
    }
}
