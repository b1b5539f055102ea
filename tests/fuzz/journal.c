/* What a data directory holds, from inside the checksums: the input is read as a framed block, as
 * a stored model, as a saved stream, and as two blocks of records to replay. */
#include "proto/journal/replay.h"
#include "tests/fuzz/fuzz.h"

static bool find_model(void *context, const char *hash, const filterd_model **out,
                       filterd_error *error)
{
    (void)context;
    size_t index = (size_t)(hash[FILTERD_HASH_SIZE - 2] - '0');
    if (index < FUZZ_MODELS)
        *out = filterd_model_retain(fuzz_model(index));
    return index <= FUZZ_MODELS || filterd_fail(error, 0, "no such model");
}

/* Whatever a replay arrives at can be checkpointed and restored. */
static void restore_into(void *replay, journal_stream *stream)
{
    filterd_bytes saved = {0};
    filterd_error error;
    journal_stream_save(stream, 0, &saved);
    fuzz_require(journal_replay_restore(replay, stream->name, saved.data, saved.size, &error));
    filterd_bytes_free(&saved);
}

static journal_replay *new_replay(void)
{
    return journal_replay_new(&(journal_listener){0}, find_model, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    filterd_error error;
    journal_block block = {.payload = data, .size = size}, framed;
    journal_block_open(data, size, JOURNAL_BLOCK_RECORDS, &framed, &error);

    char hash[FILTERD_HASH_SIZE];
    filterd_source source;
    if (journal_decode_model(&block, hash, &source))
        filterd_source_free(&source);

    journal_replay *replay = new_replay();
    journal_replay_restore(replay, "m.saved", data, size, &error);
    journal_replay_free(replay);

    replay = new_replay();
    bool ok = true;
    for (; ok && block.position < 2; block.position++)
        ok = journal_replay_apply(replay, &block, false, &error);
    if (ok) {
        journal_replay *copy = new_replay();
        journal_replay_drain(replay, restore_into, copy);
        journal_replay_free(copy);
    }
    journal_replay_free(replay);
    return 0;
}
