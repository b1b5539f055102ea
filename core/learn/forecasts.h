/* Scores forecasts at a horizon, beside two that need no model. Each reading is forecast from its
 * stream's last tick that is at least the horizon before it, as a daemon would have answered. */
#pragma once

#include "core/fit/series.h"
#include "core/model/model.h"

/* The forecasters after the engines. */
enum {
    FORECAST_LAST_VALUE = FILTERD_ENGINES,
    FORECAST_LAST_SEASON, /* the reading a whole number of seasons earlier */
    FORECASTERS
};

typedef struct {
    size_t count; /* 0 where the forecaster has nothing to give */
    double mae, rmse;
    double coverage; /* of its 95% interval; NaN if it has none */
} forecast_error;

typedef struct {
    int64_t horizon;                      /* nanoseconds */
    int64_t season[FILTERD_MAX_CHANNELS]; /* likewise; 0 where there is none */
    forecast_error errors[FILTERD_MAX_CHANNELS][FORECASTERS];
} forecast_score;

/* Scores all but each stream's first `skip` ticks. With a season of 0, each channel takes whichever
 * of an hour, a day, a week and 52 weeks forecasts it best. */
void score_forecasts(const filterd_model *model, const filterd_series *series, size_t count,
                     size_t skip, int64_t horizon, int64_t season, forecast_score *out);
