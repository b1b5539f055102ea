/* One stream's numbers as thinned series: readings, outputs, states and scores. Series go by name,
 * so one goes on through a reload that moves it, and ends if it is renamed. */
#pragma once

#include "core/base/bytes.h"
#include "core/model/model.h"

typedef struct series_set series_set;

/* Each series keeps at most so many points. */
series_set *series_new(size_t points);
void series_free(series_set *self);

/* Changes that, while none has a point. */
void series_set_points(series_set *self, size_t points);

/* Comes before the first estimate of each version of the model, which it retains. Returns how many
 * series there are by now. */
size_t series_use_model(series_set *self, const filterd_model *model);

void series_add(series_set *self, const filterd_estimate *estimate);

/* For a late tick, whose readings and scores belong at its own time, and the rest at the
 * estimate's. Each half is left out unless it is wanted. */
void series_add_late(series_set *self, const filterd_estimate *estimate, int64_t t, bool own_wanted,
                     bool rest_wanted);

/* Appends them as a MessagePack array, and forgets their points. */
void series_pack(series_set *self, filterd_bytes *out);
