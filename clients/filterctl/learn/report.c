#include "clients/filterctl/learn/report.h"

#include <math.h>
#include <stdlib.h>

#include "core/base/memory.h"
#include "proto/text/json.h"

/* The engines' rows come first. */
enum {
    ROW_GUIDE = FILTERD_ENGINES,
    ROW_PARTICLES,
    ROW_BASELINE,
    ROWS
};

#define MOST_FIGURES 5

typedef struct {
    const char *key, *title;
    const char *names[MOST_FIGURES];
} section;

static const section sections[] = {
    {"reference", "Against the reference", {"error", "w2_mean", "w2_p99", "w2_worst"}},
    {"labels", "Against the true states", {"rmse", "loglik", "coverage"}},
    {"readings",
     "Predicting each reading",
     {"loglik", "nis", "coverage", "beyond_99", "beyond_99.9"}},
};

/* Fills in a section's figures, and returns over how many ticks they were taken. */
static size_t figures(const engine_score *s, size_t part, double *out)
{
    const double all[][MOST_FIGURES] = {
        {s->distance.mean / s->distance.deviation, s->distance.mean, s->distance.p99,
         s->distance.worst},
        {s->labels.rmse, s->labels.loglik, s->labels.coverage},
        {s->readings.loglik, s->readings.nis, s->readings.coverage, s->readings.beyond_99,
         s->readings.beyond_999},
    };
    memcpy(out, all[part], sizeof all[part]);
    return (size_t[]){s->distance.ticks, s->labels.ticks, s->readings.ticks}[part];
}

static const char *row_name(size_t row)
{
    return row < FILTERD_ENGINES  ? filterd_engine_name((filterd_engine_kind)row)
           : row == ROW_GUIDE     ? "guide"
           : row == ROW_PARTICLES ? "particles"
                                  : "baseline";
}

static size_t flagged(const scoreboard *board, unsigned bit)
{
    size_t count = 0;
    for (size_t i = 0; i < board->count; i++)
        count += board->ticks[i].flags >> bit & 1;
    return count;
}

static void json_engine(const scoreboard *board, const engine_score *score, filterd_bytes *out)
{
    const char *comma = "";
    for (size_t part = 0; part < COUNT_OF(sections); part++) {
        double values[MOST_FIGURES];
        size_t ticks = figures(score, part, values);
        if (!ticks)
            continue;
        filterd_bytes_printf(out, "%s\"%s\":{\"ticks\":%zu", comma, sections[part].key, ticks);
        for (size_t i = 0; i < MOST_FIGURES && sections[part].names[i]; i++) {
            filterd_bytes_printf(out, ",\"%s\":", sections[part].names[i]);
            filterd_json_number(out, values[i]);
        }
        if (part + 1 == COUNT_OF(sections)) {
            filterd_json_raw(out, ",\"autocorrelation\":");
            filterd_json_matrix(out, (const double *)score->readings.autocorrelation,
                                board->info->channels, SCORE_LAGS);
        }
        filterd_json_raw(out, "}");
        comma = ",";
    }
}

static void json_report(const scoreboard *board, const engine_score *scores, filterd_bytes *out)
{
    filterd_bytes_printf(out, "{\"ticks\":%zu,\"streams\":%zu,\"refused\":%zu,\"flags\":{",
                         board->count, board->streams, board->refused);
    for (unsigned bit = 0; bit < FILTERD_FLAG_COUNT; bit++)
        filterd_bytes_printf(out, "%s\"%s\":%zu", bit ? "," : "", filterd_flag_name(bit),
                             flagged(board, bit));
    filterd_json_raw(out, "}");
    for (size_t row = 0; row < ROWS; row++)
        if (row < FILTERD_ENGINES
                ? board->info->layout.engine[row].states
                : row == ROW_BASELINE || scores[row].labels.ticks || scores[row].distance.ticks) {
            filterd_bytes_printf(out, ",\"%s\":{", row_name(row));
            json_engine(board, &scores[row], out);
            filterd_json_raw(out, "}");
        }
}

static void text_section(const engine_score *scores, size_t part, filterd_bytes *out)
{
    const char *const *names = sections[part].names;
    bool titled = false;
    for (size_t row = 0; row < ROWS; row++) {
        double values[MOST_FIGURES];
        if (!figures(&scores[row], part, values))
            continue;
        if (!titled) {
            filterd_bytes_printf(out, "\n%-24s", sections[part].title);
            for (size_t i = 0; i < MOST_FIGURES && names[i]; i++)
                filterd_bytes_printf(out, " %11s", names[i]);
            filterd_json_raw(out, "\n");
            titled = true;
        }
        filterd_bytes_printf(out, "  %-22s", row_name(row));
        for (size_t i = 0; i < MOST_FIGURES && names[i]; i++)
            if (isnan(values[i]))
                filterd_bytes_printf(out, " %11s", "-");
            else if (strcmp(names[i], "coverage") == 0)
                filterd_bytes_printf(out, " %10.1f%%", 100 * values[i]);
            else if (strstr(names[i], "beyond"))
                filterd_bytes_printf(out, " %10.2f%%", 100 * values[i]);
            else
                filterd_bytes_printf(out, " %11.4g", values[i]);
        filterd_json_raw(out, "\n");
    }
}

static void text_autocorrelation(const scoreboard *board, const engine_score *score,
                                 const char *engine, filterd_bytes *out)
{
    filterd_bytes_printf(out,
                         "\nAutocorrelation of the %s innovations at lags 1-%d (chance: +-%.2g)\n",
                         engine, SCORE_LAGS, 2 / sqrt((double)score->readings.ticks));
    for (size_t j = 0; j < board->info->channels; j++) {
        filterd_bytes_printf(out, "  %-22s", board->info->channel_names[j]);
        for (size_t lag = 0; lag < SCORE_LAGS; lag++)
            filterd_bytes_printf(out, " %7.3f", score->readings.autocorrelation[j][lag]);
        filterd_json_raw(out, "\n");
    }
}

static void text_report(const scoreboard *board, const engine_score *scores, filterd_bytes *out)
{
    filterd_bytes_printf(out, "%zu ticks in %zu stream%s", board->count, board->streams,
                         board->streams == 1 ? "" : "s");
    if (board->refused)
        filterd_bytes_printf(out, "; %zu refused", board->refused);
    for (unsigned bit = 0; bit < FILTERD_FLAG_COUNT; bit++)
        if (flagged(board, bit))
            filterd_bytes_printf(out, "; %zu %s", flagged(board, bit), filterd_flag_name(bit));
    filterd_json_raw(out, "\n");
    for (size_t part = 0; part < COUNT_OF(sections); part++)
        text_section(scores, part, out);
    for (size_t row = 0; row < FILTERD_ENGINES; row++)
        if (scores[row].readings.ticks)
            text_autocorrelation(board, &scores[row], row_name(row), out);
}

void report_scores(const scoreboard *board, const engine_score *guide,
                   const engine_score *particles, bool json, filterd_bytes *out)
{
    engine_score *scores = memory_new(ROWS, sizeof *scores);
    for (size_t row = 0; row < FILTERD_ENGINES; row++)
        score_engine(board, (filterd_engine_kind)row, &scores[row]);
    scores[ROW_GUIDE] = *guide;
    if (particles)
        scores[ROW_PARTICLES] = *particles;
    score_baseline(board, &scores[ROW_BASELINE]);
    (json ? json_report : text_report)(board, scores, out);
    free(scores);
}
