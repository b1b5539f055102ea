#include "daemon/hub/condition.h"

#include <string.h>

#define REFUSED_IN_A_ROW 3
#define BLANK_IN_A_ROW 10
#define GATED_SHARE 0.25

/* A model with `silent` expects pauses, so shorter ones do not count. */
#define LEAST_QUIET_WITH_SILENT (60 * DURATION_SECOND)
#define EXPECTED_GAPS 3

/* A right model's nis averages 1 a channel. Outside these limits its bands are about twice too
 * narrow or three times too wide. Chance takes the mean of 16 ticks there once in 20,000 times. */
#define NIS_HIGH 3.0
#define NIS_LOW 0.1
#define ENOUGH_TICKS 16

const char *const condition_names[CONDITIONS] = {
    "refused",      "quiet",    "no_readings", "gated",        "waiting",
    "out_of_range", "stale",    "unfamiliar",  "past_horizon", "surprised",
    "cautious",     "unscored", "ok"};

static condition of_flags(const hub_stream *stream)
{
    static const uint32_t flags[CONDITIONS] = {[CONDITION_WAITING] = FILTERD_FLAG_WAITING,
                                               [CONDITION_OUT_OF_RANGE] = FILTERD_FLAG_OUT_OF_RANGE,
                                               [CONDITION_STALE] = FILTERD_FLAG_STALE,
                                               [CONDITION_UNFAMILIAR] = FILTERD_FLAG_UNFAMILIAR,
                                               [CONDITION_PAST_HORIZON] =
                                                   FILTERD_FLAG_PAST_HORIZON};
    filterd_estimate last;
    if (!filterd_stream_last(stream->named.state, &last) ||
        strcmp(filterd_stream_last_hash(stream->named.state), stream->model->info->hash) != 0)
        return CONDITION_OK;
    condition found = 0;
    while (found < CONDITION_OK && !(last.flags & flags[found]))
        found++;
    return found;
}

static condition of_fit(const stream_health *health)
{
    if (health->scored < ENOUGH_TICKS) /* but the sum so far may settle it */
        return health->nis * (double)health->scored > NIS_HIGH * ENOUGH_TICKS ? CONDITION_SURPRISED
                                                                              : CONDITION_UNSCORED;
    if (health->nis > NIS_HIGH)
        return CONDITION_SURPRISED;
    return health->nis < NIS_LOW ? CONDITION_CAUTIOUS : CONDITION_OK;
}

/* Until two ticks have arrived apart, as after a restart, their own times tell how slow a sensor
 * is, unless they are those of an old recording. */
static bool is_expected_pause(const hub_stream *stream, int64_t age)
{
    const filterd_stream *state = stream->named.state;
    double ticks = (double)filterd_stream_seq(state);
    double pause = ticks > 1 ? EXPECTED_GAPS * (double)filterd_stream_age(state) / (ticks - 1) : 0;
    double delay = (double)stream->named.seen - (double)filterd_stream_time(state);
    return !stream->health.pace && delay < pause && (double)age < pause;
}

/* Ticks without a reading let `silent` turn on too, but then the feed is not what has stopped. */
static bool is_quiet(const hub_stream *stream, int64_t now)
{
    int64_t age = now - stream->named.seen;
    return (stream->silent && !stream->health.blank) ||
           (health_is_overdue(&stream->health, age) && !is_expected_pause(stream, age) &&
            (!stream->model->info->spec->silent || age > LEAST_QUIET_WITH_SILENT));
}

condition condition_of(const hub_stream *stream, int64_t now)
{
    const stream_health *health = &stream->health;
    bool quiet = is_quiet(stream, now);
    if (health->refused >= (quiet ? 1 : REFUSED_IN_A_ROW))
        return CONDITION_REFUSED;
    if (quiet)
        return CONDITION_QUIET;
    condition flagged = of_flags(stream);
    if (health->blank >= BLANK_IN_A_ROW || stream->silent)
        return flagged <= CONDITION_OUT_OF_RANGE ? flagged : CONDITION_NO_READINGS;
    if (health->gated > GATED_SHARE)
        return CONDITION_GATED;
    return flagged == CONDITION_OK ? of_fit(health) : flagged;
}
