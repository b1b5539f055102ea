/* Serves trained weights on held-out ticks, as the daemon would, and says whether they will do. */
#pragma once

#include "core/filterformer/train/corpus.h"

/* Fills in the summary's scores, `passed` and `fault`. A network that is no better than its guide
 * is switched off. Not for recorded labels. False if the weights cannot be served. */
bool check_weights(corpus *c, ff_weights *weights, filterformer_summary *summary,
                   filterd_error *error);

/* The error that decides: that on recordings where there are any, since streams will be like them.
 */
static inline const filterformer_error *check_decisive(const filterformer_summary *summary)
{
    return summary->recorded.ticks ? &summary->recorded : &summary->simulated;
}
