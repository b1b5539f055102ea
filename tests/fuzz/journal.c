/* What a data directory holds, from inside the checksums: the input is read as a framed block, as
 * a stored model, as a saved stream, and as two blocks of records to index and to replay. */
#include "proto/journal/split.h"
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
static void restore_into(stream_replay *replay, const named_stream *stream)
{
    filterd_bytes saved = {0};
    filterd_error error;
    journal_encode_saved(stream, 0, 0, &saved);
    fuzz_require(journal_decode_saved(stream->name, (bytes_reader){saved.data, saved.size, false},
                                      replay, &error));
    filterd_bytes_free(&saved);
}

static stream_replay *new_replay(void)
{
    return stream_replay_new(&(stream_listener){0}, find_model, NULL);
}

static void pass_over(void *context, const char *name, const stream_record *record)
{
    (void)context, (void)name, (void)record;
}

/* Twice, since names that it has seen in that order take another path. */
static void split_twice(const journal_block *block)
{
    static split *parts;
    filterd_error error;
    parts = split_begin(parts);
    for (int round = 0; round < 2; round++)
        if (!split_add(parts, block, &error))
            return;
    for (size_t number = 0; number < SPLIT_PARTS; number++) {
        journal_extent extent;
        bytes_reader part = split_part(parts, number, &extent);
        journal_visit_block(&(journal_block){.payload = part.data, .size = part.size}, NULL,
                            pass_over, NULL, &error);
    }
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

    split_twice(&block);

    stream_replay *replay = new_replay();
    journal_decode_saved("m.saved", (bytes_reader){data, size, false}, replay, &error);
    stream_replay_free(replay);

    replay = new_replay();
    bool ok = true;
    for (; ok && block.position < 2; block.position++)
        ok = journal_decode_block(&block, replay, NULL, false, &error);
    if (ok) {
        stream_replay *copy = new_replay();
        for (const named_stream *at = stream_replay_streams(replay); at; at = at->next)
            restore_into(copy, at);
        stream_replay_free(copy);
    }
    stream_replay_free(replay);
    return 0;
}
