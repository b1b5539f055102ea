#include "core/path/feature.h"

#define LANES 2
#include "core/linalg/lane.h"

/* exp(-x) is below a rounding of 1 from here on. */
#define FORGOTTEN 40

void feature_decays(filterd_feature_kind kind, size_t count, const double *dt, const double *tau,
                    double *decays)
{
    if (kind != FILTERD_FEATURE_EMA) {
        for (size_t k = 0; k < count; k++)
            decays[k] = kind == FILTERD_FEATURE_VARIANCE ? exp(-dt[k] / tau[k]) : 0;
        return;
    }
    for (size_t k = 0; k < count; k += LANES) {
        size_t next = k + 1 < count ? k + 1 : k;
        lane x = (lane){dt[k], dt[next]} / (lane){tau[k], tau[next]};
        lane decay = lane_expm1(-lane_select(x > FORGOTTEN, lane_of(FORGOTTEN), x));
        decays[k] = decay[0];
        decays[next] = decay[1];
    }
}
