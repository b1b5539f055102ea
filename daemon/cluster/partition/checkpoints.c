#include "daemon/cluster/partition/checkpoints.h"

#include <inttypes.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/cluster/nats/object_store.h"

/* History is dropped from one checkpoint to the next, and a replay starts at one. They get about a
 * quarter of its bytes, but with fewer than four a single drop could take nearly all. */
#define FEWEST_KEPT 4
#define MOST_KEPT 16
#define SHARE 4

/* A checkpoint's key is checkpoint.PARTITION.POSITION.RANDOM. */
typedef struct {
    jsStreamInfo *info;
    const jsStreamStateSubject *subjects;
    size_t count, skip; /* the latter, from a subject's start to its position */
} listing;

static bool list(const jetstream *store, size_t partition, const char *chunk, listing *out,
                 filterd_error *error)
{
    char name[NATS_SUBJECT_SIZE], filter[NATS_SUBJECT_SIZE];
    jetstream_stream(store, name, "objects");
    jetstream_subject(store, filter, "object.checkpoint.%zu.*.*.%s", partition, chunk);
    jsOptions options = {.Stream.Info.SubjectsFilter = filter};
    *out = (listing){.skip = strcspn(filter, "*")};
    if (!jetstream_check(js_GetStreamInfo(&out->info, store->context, name, &options, NULL), "list",
                         name, error))
        return false;
    if (out->info->State.Subjects) {
        out->subjects = out->info->State.Subjects->List;
        out->count = (size_t)out->info->State.Subjects->Count;
    }
    return true;
}

static uint64_t position_at(const listing *all, size_t i)
{
    return strtoull(all->subjects[i].Subject + all->skip, NULL, 10);
}

static bool load(const jetstream *store, const listing *heads, uint64_t position,
                 filterd_bytes *out, filterd_error *error)
{
    for (size_t i = 0; i < heads->count; i++) {
        if (position_at(heads, i) == position) {
            char key[NATS_SUBJECT_SIZE];
            const char *start =
                heads->subjects[i].Subject + strlen(store->prefix) + strlen(".object.");
            snprintf(key, sizeof key, "%.*s", (int)(strlen(start) - strlen(".head")), start);
            return object_store_get(store, key, out, error);
        }
    }
    return true;
}

bool checkpoints_get_newest(const jetstream *store, size_t partition, filterd_bytes *out,
                            filterd_error *error)
{
    listing heads;
    bool ok = list(store, partition, "head", &heads, error);
    uint64_t newest = 0;
    for (size_t i = 0; i < heads.count; i++)
        newest = position_at(&heads, i) > newest ? position_at(&heads, i) : newest;
    ok = ok && load(store, &heads, newest, out, error);
    jsStreamInfo_Destroy(heads.info);
    return ok;
}

/* A log and its bases: the positions of the checkpoints from which it can be read, rising, after a
 * 0 if it has never been trimmed. */
typedef struct {
    const jetstream *store;
    char log[NATS_SUBJECT_SIZE];
    jsStreamState state;
    listing heads;
    uint64_t *bases;
    size_t count;
} history;

static int compare_positions(const void *a, const void *b)
{
    uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
    return (x > y) - (x < y);
}

/* Finds the bases up to `last`. A log is trimmed after a checkpoint, so it is measured first. */
static bool find_bases(history *self, size_t partition, uint64_t last, filterd_error *error)
{
    if (!jetstream_state(self->store, self->log, &self->state, error) ||
        !list(self->store, partition, "head", &self->heads, error))
        return false;
    self->bases = memory_new(self->heads.count + 1, sizeof *self->bases);
    self->count = self->state.FirstSeq <= 1;
    for (size_t i = 0; i < self->heads.count; i++) {
        uint64_t position = position_at(&self->heads, i);
        if (position + 1 >= self->state.FirstSeq && position <= last)
            self->bases[self->count++] = position;
    }
    qsort(self->bases, self->count, sizeof *self->bases, compare_positions);
    return true;
}

static history history_of(const jetstream *store, size_t partition)
{
    history made = {.store = store};
    jetstream_stream(store, made.log, "log_%zu", partition);
    return made;
}

static void history_free(history *self)
{
    jsStreamInfo_Destroy(self->heads.info);
    free(self->bases);
}

static bool is_before(const history *self, size_t base, int64_t time)
{
    natsMsg *batch = NULL;
    if (self->state.FirstTime < time)
        jetstream_get(self->store, self->log, self->bases[base], &batch, NULL);
    bool before = batch && natsMsg_GetTime(batch) < time;
    natsMsg_Destroy(batch);
    return before;
}

bool checkpoints_get_base(const jetstream *store, size_t partition, uint64_t position, int64_t time,
                          filterd_bytes *out, bool *gone, filterd_error *error)
{
    history kept = history_of(store, partition);
    bool ok = find_bases(&kept, partition, position, error);
    *gone = ok && !kept.count;
    if (*gone)
        ok = filterd_fail(error, 0,
                          "the log no longer reaches back to that cursor; cursor 0 starts at the "
                          "oldest tick that is kept");
    while (ok && kept.count > 1 && time != INT64_MAX && !is_before(&kept, kept.count - 1, time))
        kept.count--;
    if (ok && out)
        ok = load(store, &kept.heads, kept.bases[kept.count - 1], out, error);
    history_free(&kept);
    return ok;
}

static bool purge(const jetstream *store, const char *name, jsOptions *options,
                  filterd_error *error)
{
    return jetstream_check(js_PurgeStream(store->context, name, options, NULL), "trim", name,
                           error);
}

/* The batch at the position stays, so that an owner who is further behind sees the gap. */
static bool trim_log(const history *self, uint64_t position, filterd_error *error)
{
    return position < 2 ||
           purge(self->store, self->log, &(jsOptions){.Stream.Purge.Sequence = position}, error);
}

static void remove_base(history *self, size_t i)
{
    memmove(self->bases + i, self->bases + i + 1, (--self->count - i) * sizeof *self->bases);
}

/* Drops the oldest history while it is past a limit, down to two bases, so that a recent cursor
 * always works. Then it thins them out where they lie closest. */
static bool retain(history *self, size_t state_size, filterd_error *error)
{
    size_t room = self->store->retention.size / self->store->partitions + 1,
           most = room / SHARE / state_size;
    most = most < FEWEST_KEPT ? FEWEST_KEPT : most > MOST_KEPT ? MOST_KEPT : most;
    while (self->count > 2 &&
           (self->state.Bytes + (self->count < most ? self->count : most) * state_size > room ||
            is_before(self, 1, clock_wall() - self->store->retention.age))) {
        remove_base(self, 0);
        if (!trim_log(self, self->bases[0], error) ||
            !jetstream_state(self->store, self->log, &self->state, error))
            return false;
    }
    while (self->count > most) {
        const uint64_t *at = self->bases;
        size_t least = 1;
        for (size_t i = 2; i + 1 < self->count; i++)
            least = at[i + 1] - at[i - 1] < at[least + 1] - at[least - 1] ? i : least;
        remove_base(self, least);
    }
    return true;
}

static bool is_base(const history *self, uint64_t position)
{
    return self->count &&
           bsearch(&position, self->bases, self->count, sizeof position, compare_positions);
}

/* Every checkpoint, whole or abandoned, has a chunk 0. */
static bool drop_others(const history *kept, size_t partition, uint64_t before,
                        filterd_error *error)
{
    char name[NATS_SUBJECT_SIZE], filter[NATS_SUBJECT_SIZE];
    jetstream_stream(kept->store, name, "objects");
    listing all;
    bool ok = list(kept->store, partition, "0", &all, error);
    for (size_t i = 0; ok && i < all.count; i++) {
        const char *subject = all.subjects[i].Subject;
        snprintf(filter, sizeof filter, "%.*s*", (int)strlen(subject) - 1, subject);
        if (position_at(&all, i) < before && !is_base(kept, position_at(&all, i)))
            ok = purge(kept->store, name, &(jsOptions){.Stream.Purge.Subject = filter}, error);
    }
    jsStreamInfo_Destroy(all.info);
    return ok;
}

bool checkpoints_put(const jetstream *store, size_t partition, uint64_t position,
                     const filterd_bytes *state, filterd_error *error)
{
    char key[NATS_SUBJECT_SIZE];
    snprintf(key, sizeof key, "checkpoint.%zu.%" PRIu64 ".%" PRIx64, partition, position,
             nats_client_random());
    history kept = history_of(store, partition);
    bool ok = object_store_put(store, key, state, error) &&
              (store->retention.size ? find_bases(&kept, partition, position, error) &&
                                           retain(&kept, state->size, error)
                                     : trim_log(&kept, position, error)) &&
              drop_others(&kept, partition, position, error);
    history_free(&kept);
    return ok;
}
