#include "core/model/estimate.h"

const char *filterd_engine_name(filterd_engine_kind kind)
{
    static const char *const names[FILTERD_ENGINES] = {"reference", "filterformer", "variational"};
    return names[kind];
}

const char *filterd_status_code(filterd_status status)
{
    static const char *const codes[FILTERD_STATUSES] = {"accepted", "late",      "infinite",
                                                        "formula",  "same_time", "memory"};
    return codes[status];
}

const char *filterd_flag_name(unsigned bit)
{
    static const char *const names[FILTERD_FLAG_COUNT] = {
        "waiting", "diffuse", "same_time", "reset", "outlier",    "shift",        "late",
        "gap",     "thinned", "warming",   "stale", "unfamiliar", "past_horizon", "out_of_range"};
    return names[bit];
}
