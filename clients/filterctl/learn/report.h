/* What eval prints. */
#pragma once

#include "core/base/bytes.h"
#include "core/learn/forecasts.h"
#include "core/learn/scoreboard.h"

/* Appends tables, or a JSON object that lacks its closing brace. `particles` may be NULL. */
void report_scores(const scoreboard *board, const engine_score *guide,
                   const engine_score *particles, bool json, filterd_bytes *out);

/* Each appends a table, or a further member of that object. */
void report_forecasts(const filterd_model_info *info, const forecast_score *scores, size_t count,
                      bool json, filterd_bytes *out);
void report_faults(const scoreboard *board, bool json, filterd_bytes *out);

/* An SVG picture of the first stream's first ticks: the channels, and each engine's 95% band. */
void plot_scores(const scoreboard *board, size_t ticks, filterd_bytes *out);
