#include "core/model/spec.h"

#include <stdatomic.h>

#include "core/base/arena.h"
#include "core/base/duration.h"

typedef struct {
    filterd_spec spec;
    atomic_size_t references;
} counted_spec;

filterd_spec *filterd_spec_new(void)
{
    arena *pool = arena_new();
    counted_spec *counted = arena_alloc(pool, 1, sizeof *counted);
    counted->spec = (filterd_spec){.time_unit = DURATION_SECOND, .history = -1, .pool = pool};
    atomic_init(&counted->references, 1);
    return &counted->spec;
}

const filterd_spec *filterd_spec_retain(const filterd_spec *spec)
{
    atomic_fetch_add(&((counted_spec *)spec)->references, 1);
    return spec;
}

void filterd_spec_release(const filterd_spec *spec)
{
    if (spec && atomic_fetch_sub(&((counted_spec *)spec)->references, 1) == 1)
        arena_free(spec->pool);
}
