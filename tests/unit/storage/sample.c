#include "tests/unit/storage/sample.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/engine/engine.h"
#include "tests/unit/harness.h"

#define STREAMS 2

static const char *const NAMES[STREAMS] = {"m.a", "m.b"};

typedef struct {
    const filterd_model *model;
    stream_table *table;
    stream_list list;
    named_stream *streams[STREAMS];
    journal_mark marks[STREAMS];
    journal_encoder encoder;
    int64_t ticks;
} live;

static const filterd_model *store_model(const char *dir, int noise)
{
    filterd_source source = {0};
    filterd_error error;
    filterd_bytes_printf(&source.parts[FILTERD_PART_YAML],
                         "{format: 1, fields: [y], state: [x], signal: {b1: 1},"
                         " samples: {H: 1, R: %d}, prior: diffuse}",
                         noise);
    const filterd_model *model = filterd_model_from_source(&source, "m.yaml", NULL, &error);
    ck_assert_msg(model, "%s", error.message);
    ck_assert(journal_model_write(dir, &source, filterd_model_describe(model)->hash, &error));
    filterd_source_free(&source);
    return model;
}

static journal_subject subject_of(live *run, size_t index)
{
    return (journal_subject){&run->marks[index], NAMES[index], filterd_model_describe(run->model)};
}

static void switch_model(live *run, const filterd_model *model)
{
    filterd_model_release(run->model);
    run->model = model;
    for (size_t i = 0; i < STREAMS; i++) {
        ck_assert(named_stream_switch(run->streams[i], model, 0));
        journal_subject subject = subject_of(run, i);
        journal_encode_change(&run->encoder, &subject, &(stream_record){.kind = STREAM_NAMED});
    }
}

static void run_ticks(live *run)
{
    filterd_engine *engine = filterd_engine_new(run->model);
    for (size_t i = 0; i < SAMPLE_TICKS; i++) {
        named_stream *stream = run->streams[i % STREAMS];
        stream_id id = {"p", 1, ++run->ticks};
        double value = (double)(run->ticks * run->ticks % 7);
        filterd_tick tick = {stream->state, run->ticks * 300000000, &value};
        ck_assert_int_eq(filterd_engine_run(engine, &tick, 1)->status, FILTERD_ACCEPTED);
        stream_ids_set(&stream->ids, &id);
        journal_subject subject = subject_of(run, i % STREAMS);
        journal_encode_tick(&run->encoder, &subject, tick.t, &value, &id);
    }
    filterd_engine_free(engine);
}

static uint64_t write_block(int fd, uint64_t position, const filterd_bytes *bytes)
{
    journal_block block = {.kind = JOURNAL_BLOCK_RECORDS,
                           .position = position,
                           .size = bytes->size - JOURNAL_HEADER_SIZE,
                           .payload = bytes->data + JOURNAL_HEADER_SIZE};
    journal_block_write_header(&block, bytes->data);
    ck_assert(journal_write_at(fd, bytes->data, bytes->size, position));
    return journal_block_end(&block);
}

static void write_checkpoint(const sample *self, const filterd_bytes *slice)
{
    filterd_error error;
    journal_checkpoint *draft = journal_checkpoint_begin(self->dir, self->ends[2], &error);
    ck_assert(draft && journal_checkpoint_add(draft, slice, &error));
    ck_assert(journal_checkpoint_commit(draft, &(journal_summary){.end = self->ends[4]}, &error));
}

sample sample_write(bool with_checkpoint)
{
    sample self = {.dir = "/tmp/filterd-test-XXXXXX"};
    filterd_error error;
    ck_assert(mkdtemp(self.dir) && close(journal_directory_claim(self.dir, &error)) == 0);
    journal_path path = journal_series_path(self.dir, JOURNAL_SEGMENTS, 0);
    int fd = open(path.text, O_WRONLY | O_CREAT, 0600);
    live run = {.model = store_model(self.dir, 1), .table = stream_table_new(0)};
    memcpy(self.hash, filterd_model_describe(run.model)->hash, sizeof self.hash);
    for (size_t i = 0; i < STREAMS; i++)
        run.streams[i] = stream_table_add(run.table, &run.list, NAMES[i], 3, run.model, 0);

    filterd_bytes slice = {0};
    for (size_t block = 1; block <= SAMPLE_BLOCKS; block++) {
        journal_encoder_begin(&run.encoder);
        if (block == 3)
            switch_model(&run, store_model(self.dir, 2));
        if (block == 5) {
            journal_subject subject = subject_of(&run, 1);
            filterd_stream_reset(run.streams[1]->state);
            journal_encode_change(&run.encoder, &subject, &(stream_record){.kind = STREAM_RESET});
        }
        run_ticks(&run);
        self.ends[block] = write_block(fd, self.ends[block - 1], &run.encoder.bytes);
        for (size_t i = 0; i < STREAMS; i++)
            named_stream_save(run.streams[i], 0, &self.states[block]);
        if (block == 2 || block == 4)
            journal_slice_add(&slice, run.streams[block / 4], self.ends[block], 0);
    }
    if (with_checkpoint)
        write_checkpoint(&self, &slice);
    ck_assert(journal_synced_write(self.dir, self.ends[SAMPLE_BLOCKS], false, &error));

    close(fd);
    for (size_t i = 0; i < STREAMS; i++)
        stream_table_remove(run.table, &run.list, run.streams[i]);
    stream_table_free(run.table);
    filterd_model_release(run.model);
    filterd_bytes_free(&run.encoder.bytes);
    filterd_bytes_free(&slice);
    return self;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

void sample_remove(sample *self)
{
    ck_assert_int_eq(nftw(self->dir, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    for (size_t i = 0; i <= SAMPLE_BLOCKS; i++)
        filterd_bytes_free(&self->states[i]);
}
