#include "proto/journal/audit.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

/* The audit and what it has learnt so far. */
typedef struct {
    journal_audit *audit;
    journal_listing segments;
    uint64_t synced;
    uint64_t last_begin;  /* of the newest sound checkpoint */
    uint64_t last_copied; /* the segment last copied aside, plus 1 */
    filterd_bytes hashes; /* of the models that are stored or needed, each once */
    filterd_error *error;
} auditor;

static void report(const auditor *self, const char *message)
{
    self->audit->report(self->audit->context, message);
}

static void found_problem(auditor *self, const char *message)
{
    self->audit->problems++;
    report(self, message);
}

static bool cancelled(const auditor *self)
{
    return self->audit->cancel && *self->audit->cancel;
}

static bool set_aside(const auditor *self, const char *path, journal_audit_mode least)
{
    if (self->audit->mode < least)
        return true;
    if (!journal_set_aside(self->audit->dir, path, false, self->error))
        return false;
    filterd_error note;
    filterd_error_set(&note, 0, "moved %s to %s/damaged", path, self->audit->dir);
    report(self, note.message);
    return true;
}

static void note_model(void *context, const char *hash)
{
    filterd_bytes *hashes = &((auditor *)context)->hashes;
    for (size_t at = hashes->size; at > 0; at -= FILTERD_HASH_SIZE)
        if (!memcmp(hashes->data + at - FILTERD_HASH_SIZE, hash, FILTERD_HASH_SIZE))
            return;
    filterd_bytes_append(hashes, hash, FILTERD_HASH_SIZE);
}

static bool check_model(auditor *self, const char *hash)
{
    const char *dir = self->audit->dir;
    filterd_source source;
    journal_status status = journal_model_read(dir, hash, &source, self->error);
    if (status == JOURNAL_OK) {
        self->audit->models++;
        filterd_source_free(&source);
    }
    if (status != JOURNAL_DAMAGED)
        return status != JOURNAL_FAILED;
    found_problem(self, self->error->message);
    if (self->audit->mode != JOURNAL_AUDIT_REPAIR)
        return true;
    journal_path path = journal_model_path(dir, hash);
    return (access(path.text, F_OK) != 0 || set_aside(self, path.text, JOURNAL_AUDIT_REPAIR)) &&
           journal_model_write(dir, NULL, hash, self->error);
}

static void note_checkpoint(auditor *self, const journal_summary *summary)
{
    self->audit->checkpoints++;
    self->last_begin = summary->begin;
    self->synced = summary->end > self->synced ? summary->end : self->synced;
    /* A running daemon has loaded the models that it needs, and may still be storing new ones. */
    if (self->audit->until)
        return;
    const journal_model_use *uses = (const journal_model_use *)summary->models.data;
    self->hashes.size = 0;
    for (size_t i = 0; i < summary->models.size / sizeof *uses; i++)
        if (uses[i].until >= summary->begin && stream_is_hash(uses[i].hash))
            note_model(self, uses[i].hash);
}

static bool check_checkpoints(auditor *self)
{
    const char *dir = self->audit->dir;
    journal_listing all = {0};
    bool ok = journal_list(dir, JOURNAL_CHECKPOINTS, &all, self->error);
    for (size_t i = 0; ok && i < all.count && !cancelled(self); i++) {
        journal_summary summary;
        journal_path path = journal_series_path(dir, JOURNAL_CHECKPOINTS, all.items[i]);
        journal_status status =
            journal_checkpoint_inspect(dir, all.items[i], true, &summary, self->error);
        ok = status != JOURNAL_FAILED;
        if (status == JOURNAL_DAMAGED) {
            found_problem(self, self->error->message);
            ok = set_aside(self, path.text, JOURNAL_AUDIT_TIDY);
        } else if (ok) {
            note_checkpoint(self, &summary);
        }
        filterd_bytes_free(&summary.models);
    }
    free(all.items);
    return ok;
}

/* Moves the reader past the damage, and in a repair turns that into a gap. */
static bool pass_damage(auditor *self, journal_reader *reader)
{
    journal_audit *audit = self->audit;
    uint64_t start = reader->position;
    journal_reader_pass_damage(reader);
    audit->lost_bytes += reader->position - start;
    if (audit->mode != JOURNAL_AUDIT_REPAIR)
        return true;

    journal_path path = journal_series_path(audit->dir, JOURNAL_SEGMENTS, reader->segment);
    if (reader->fd >= 0 && self->last_copied != reader->segment + 1) {
        if (!journal_set_aside(audit->dir, path.text, true, self->error))
            return false;
        self->last_copied = reader->segment + 1;
    }
    if (!journal_write_gap(audit->dir, start, reader->position, self->error))
        return false;
    filterd_error note;
    filterd_error_set(&note, 0, "gave up positions %" PRIu64 " to %" PRIu64 " of the journal; %s",
                      start, reader->position,
                      reader->position <= self->last_begin
                          ? "a checkpoint has their effect, so only replays miss those ticks"
                          : "streams go on without those ticks");
    report(self, note.message);
    audit->gaps++;
    return true;
}

static void read_records(auditor *self, journal_decoder *decoder, const journal_block *block)
{
    const char *noted = NULL;
    journal_decoder_begin(decoder, block);
    for (stream_record record; journal_decode(decoder, &record);) {
        self->audit->ticks += record.kind == STREAM_TICK;
        if (record.kind == STREAM_NAMED && record.hash != noted) {
            noted = record.hash;
            note_model(self, noted);
        }
    }
}

static bool check_journal(auditor *self)
{
    journal_audit *audit = self->audit;
    /* Recovery starts at the newest checkpoint, so the journal must reach back that far. */
    audit->first = self->last_begin;
    if (self->segments.count && self->segments.items[0] < audit->first)
        audit->first = self->segments.items[0];
    journal_reader reader = journal_reader_open(audit->dir, audit->first, self->synced);
    journal_decoder decoder = {0};
    journal_status status = JOURNAL_OK;
    while (status == JOURNAL_OK && !cancelled(self) &&
           (!audit->until || reader.position < audit->until)) {
        journal_block block;
        status = journal_reader_next(&reader, &block, self->error);
        if (status == JOURNAL_OK && block.kind == JOURNAL_BLOCK_GAP) {
            audit->gaps++;
            audit->lost_bytes += JOURNAL_HEADER_SIZE + block.size;
        } else if (status == JOURNAL_OK && !audit->until) {
            read_records(self, &decoder, &block);
        } else if (status == JOURNAL_DAMAGED) {
            found_problem(self, self->error->message);
            status = pass_damage(self, &reader) ? JOURNAL_OK : JOURNAL_FAILED;
        } else if (status == JOURNAL_END && reader.position < self->synced) {
            filterd_error_set(self->error, 0,
                              "%s/journal is damaged: it ends at position %" PRIu64
                              ", but was synced up to %" PRIu64,
                              audit->dir, reader.position, self->synced);
            found_problem(self, self->error->message);
            status = pass_damage(self, &reader) ? JOURNAL_OK : JOURNAL_FAILED;
        }
    }
    audit->end = reader.position;
    journal_decoder_free(&decoder);
    journal_reader_close(&reader);
    return status != JOURNAL_FAILED;
}

/* For one that a start can do without. */
static bool judge_file(auditor *self, const char *name, journal_status status)
{
    if (status != JOURNAL_DAMAGED)
        return status == JOURNAL_OK;
    found_problem(self, self->error->message);
    journal_path path = journal_path_of("%s/%s", self->audit->dir, name);
    return set_aside(self, path.text, JOURNAL_AUDIT_REPAIR);
}

static bool check_small_files(auditor *self)
{
    const char *dir = self->audit->dir;
    filterd_bytes versions = {0};
    bool ok = judge_file(self, "synced", journal_synced_read(dir, &self->synced, self->error)) &&
              judge_file(self, "versions", journal_versions_read(dir, &versions, self->error));
    filterd_bytes_free(&versions);
    return ok;
}

bool journal_audit_run(journal_audit *audit, filterd_error *error)
{
    auditor self = {.audit = audit, .error = error, .synced = audit->until};
    bool ok = (audit->until || check_small_files(&self)) && check_checkpoints(&self) &&
              journal_list(audit->dir, JOURNAL_SEGMENTS, &self.segments, error) &&
              check_journal(&self);
    audit->segments = self.segments.count;
    free(self.segments.items);
    journal_each_model(audit->dir, note_model, &self);
    for (size_t at = 0; ok && at < self.hashes.size; at += FILTERD_HASH_SIZE)
        ok = check_model(&self, (const char *)self.hashes.data + at);
    filterd_bytes_free(&self.hashes);
    return ok;
}
