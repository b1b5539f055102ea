#include "core/learn/scoreboard.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/base/progress.h"
#include "core/learn/replay.h"

#define MOST_REGRESSORS 128 /* with many channels, the baseline sees fewer readings */

scoreboard scoreboard_new(const filterd_model *model)
{
    const filterd_model_info *info = filterd_model_describe(model);
    scoreboard board = {.info = info, .labels_at = info->layout.size};
    board.readings = MOST_REGRESSORS / info->channels;
    board.readings = board.readings < SCORE_READINGS ? board.readings : SCORE_READINGS;
    board.readings_at = board.labels_at + info->states;
    board.width = board.readings_at + board.readings * info->channels;
    return board;
}

void scoreboard_free(scoreboard *board)
{
    free(board->ticks);
    free(board->rows);
}

typedef struct {
    scoreboard *board;
    const filterd_series *series;
    size_t skip;
    double readings[MOST_REGRESSORS]; /* newest first; a missing one repeats the last */
} keeper;

static void keep(void *context, size_t index, const filterd_estimate *estimate)
{
    keeper *k = context;
    scoreboard *board = k->board;
    size_t m = board->info->channels, kept = board->readings * m, fields = board->info->fields;
    PROGRESS("scoring stream %zu, %d%%", board->streams + 1,
             progress_percent(index, k->series->count));
    if (estimate->status != FILTERD_ACCEPTED) {
        board->refused++;
        return;
    }
    memmove(k->readings + m, k->readings, (kept - m) * sizeof(double));
    for (size_t j = 0; j < kept; j++)
        if (j < m ? !isnan(estimate->values[j]) : isnan(k->readings[j]))
            k->readings[j] = j < m ? estimate->values[j] : k->readings[j - m];
    if (index < k->skip)
        return;

    double *row = board->rows + board->count * board->width;
    const double *labels = k->series->values + index * k->series->width + fields;
    size_t states = board->info->states;
    bool fault = k->series->width > fields + states && fabs(labels[states]) > 0;
    board->ticks[board->count++] =
        (scored_tick){estimate->t, estimate->flags, fault, estimate->alarms, board->streams};
    memcpy(row, estimate->values, board->labels_at * sizeof(double));
    for (size_t i = 0; i < states; i++)
        row[board->labels_at + i] = k->series->width > fields ? labels[i] : NAN;
    memcpy(row + board->readings_at, k->readings, kept * sizeof(double));
}

static bool make_room(scoreboard *board, size_t more)
{
    if (board->count + more <= board->capacity)
        return true;
    size_t capacity = board->count + more + board->count / 2;
    scored_tick *ticks = reallocarray(board->ticks, capacity, sizeof *ticks);
    board->ticks = ticks ? ticks : board->ticks;
    double *rows = reallocarray(board->rows, capacity, board->width * sizeof *rows);
    board->rows = rows ? rows : board->rows;
    if (ticks && rows)
        board->capacity = capacity;
    return ticks && rows;
}

bool scoreboard_run(scoreboard *board, const filterd_model *model, const filterd_series *series,
                    size_t skip)
{
    if (!make_room(board, series->count))
        return false;
    keeper k = {.board = board, .series = series, .skip = skip};
    for (size_t j = 0; j < MOST_REGRESSORS; j++)
        k.readings[j] = NAN;
    filterd_engine *engine = filterd_engine_new(model);
    learn_replay(engine, model, series, &(replay_listener){.result = keep, .context = &k});
    filterd_engine_free(engine);
    board->streams++;
    return true;
}
