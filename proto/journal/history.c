#include "proto/journal/history.h"

#include <inttypes.h>
#include <stdlib.h>

#include "core/base/memory.h"

static void notify(const journal_history *history, const char *message, bool loses)
{
    if (loses && history->options.lost)
        history->options.lost(history->options.listener.context, message);
    if (history->options.notice)
        history->options.notice(history->options.listener.context, message);
}

static bool load_model(void *context, const char *hash, const filterd_model **out,
                       filterd_error *error)
{
    const journal_history *history = context;
    const journal_history_options *options = &history->options;
    filterd_source source;
    journal_status status = journal_model_read(options->dir, hash, &source, error);
    bool lost = status == JOURNAL_END || (status == JOURNAL_DAMAGED && options->lost);
    if (lost)
        notify(history, error->message, true);
    if (status != JOURNAL_OK)
        return lost;
    journal_path path = journal_model_path(options->dir, hash);
    *out = filterd_model_from_source(&source, path.text, &(filterd_model_options){.hash = hash},
                                     error);
    filterd_source_free(&source);
    if (*out && options->uses_model)
        options->uses_model(options->listener.context, hash);
    return *out != NULL;
}

/* JOURNAL_OK if the history can start from this checkpoint, which is then recorded in it. */
static journal_status try_checkpoint(journal_history *history, uint64_t begin, filterd_error *error)
{
    journal_summary summary;
    journal_status status =
        journal_checkpoint_inspect(history->options.dir, begin, true, &summary, error);
    if (status == JOURNAL_DAMAGED)
        notify(history, error->message, !history->from);
    if (status == JOURNAL_OK && history->from && summary.end > history->from)
        status = JOURNAL_END;
    if (status == JOURNAL_OK)
        history->checkpoint = summary;
    else
        filterd_bytes_free(&summary.models);
    return status;
}

/* Picks the oldest start for position 0, and else the newest that is not past `from`.
 * JOURNAL_END if there is none. */
static journal_status choose_start(journal_history *history, const journal_listing *segments,
                                   const journal_listing *checkpoints, filterd_error *error)
{
    uint64_t oldest = segments->count ? segments->items[0] : 0, from = history->from;
    bool whole = oldest == 0 && (segments->count || !checkpoints->count);
    if (whole && from == 0)
        return JOURNAL_OK;
    for (size_t i = 0; i < checkpoints->count; i++) {
        uint64_t begin = checkpoints->items[from ? checkpoints->count - 1 - i : i];
        /* Recovery takes one whose journal is gone, so that the reader names what is missing. */
        if (from != JOURNAL_LATEST && (begin < oldest || (from && begin > from)))
            continue;
        journal_status status = try_checkpoint(history, begin, error);
        if (status == JOURNAL_OK || status == JOURNAL_FAILED)
            return status;
    }
    return whole ? JOURNAL_OK : JOURNAL_END;
}

static bool start(journal_history *history, filterd_error *error)
{
    const char *dir = history->options.dir;
    journal_listing segments = {0}, checkpoints = {0};
    journal_status status = JOURNAL_FAILED;
    if (journal_synced_read(dir, &history->reader.synced, error) == JOURNAL_OK &&
        journal_list(dir, JOURNAL_CHECKPOINTS, &checkpoints, error) &&
        journal_list(dir, JOURNAL_SEGMENTS, &segments, error))
        status = choose_start(history, &segments, &checkpoints, error);
    if (status == JOURNAL_END && history->from && history->options.or_oldest) {
        history->from = 0;
        status = choose_start(history, &segments, &checkpoints, error);
    }
    free(segments.items);
    free(checkpoints.items);
    if (status == JOURNAL_END && history->from && history->from != JOURNAL_LATEST) {
        return filterd_fail(error, 0,
                            "the journal no longer reaches back to cursor %" PRIu64
                            "; cursor 0 starts at the oldest tick that is kept",
                            history->from);
    }
    if (status == JOURNAL_END)
        return filterd_fail(error, 0,
                            "%s is damaged: the journal's beginning is gone, and no sound "
                            "checkpoint stands for it",
                            dir);
    if (status != JOURNAL_OK)
        return false;

    const journal_summary *checkpoint = &history->checkpoint;
    history->reader.position = checkpoint->begin;
    if (history->reader.synced < checkpoint->end)
        history->reader.synced = checkpoint->end;
    if (history->from < checkpoint->end)
        history->from = checkpoint->end;
    return !checkpoint->file_size ||
           journal_checkpoint_restore(dir, checkpoint->begin, history->replay, error);
}

journal_history *journal_history_open(const journal_history_options *options, filterd_error *error)
{
    journal_history *history = memory_new(1, sizeof *history);
    history->options = *options;
    history->from = options->from;
    history->replay = stream_replay_new(&options->listener, load_model, history);
    history->reader = journal_reader_open(options->dir, 0, 0);
    if (start(history, error))
        return history;
    journal_history_close(history);
    return NULL;
}

void journal_history_close(journal_history *history)
{
    if (!history)
        return;
    stream_replay_free(history->replay);
    journal_reader_close(&history->reader);
    filterd_bytes_free(&history->checkpoint.models);
    free(history);
}

journal_status journal_history_step(journal_history *history, filterd_error *error)
{
    journal_block block;
    journal_status status = journal_reader_next(&history->reader, &block, error);
    if (status != JOURNAL_OK)
        return status;
    if (block.kind == JOURNAL_BLOCK_GAP) {
        filterd_error note;
        filterd_error_set(&note, 0,
                          "the ticks at positions %" PRIu64 " to %" PRIu64 " of the journal were "
                          "lost to damage; later estimates may differ from those given live",
                          block.position, journal_block_end(&block));
        notify(history, note.message, false);
    } else if (!journal_decode_block(&block, history->replay, history->options.only,
                                     journal_block_end(&block) <= history->from, error)) {
        filterd_error_set(error, 0, "cannot replay the journal at position %" PRIu64 ": %s",
                          block.position, error->message);
        return JOURNAL_FAILED;
    }
    return JOURNAL_OK;
}
