#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#include "proto/journal/audit.h"
#include "proto/journal/history.h"
#include "tests/unit/harness.h"
#include "tests/unit/storage/sample.h"

typedef struct {
    journal_status status;
    size_t estimates, notices;
    uint64_t end;
    filterd_bytes states;
    filterd_error error;
} outcome;

static void count_estimate(void *context, const char *name, const filterd_model *model,
                           const filterd_estimate *estimate)
{
    (void)name, (void)model, (void)estimate;
    ((outcome *)context)->estimates++;
}

static void count_notice(void *context, const char *message)
{
    (void)message;
    ((outcome *)context)->notices++;
}

static outcome replay(const sample *data, uint64_t from)
{
    outcome result = {.status = JOURNAL_FAILED};
    journal_history_options options = {.dir = data->dir,
                                       .from = from,
                                       .listener = {.estimate = count_estimate, .context = &result},
                                       .notice = count_notice};
    journal_history *history = journal_history_open(&options, &result.error);
    if (!history)
        return result;
    do
        result.status = journal_history_step(history, &result.error);
    while (result.status == JOURNAL_OK);
    result.end = history->reader.position;
    for (const named_stream *at = stream_replay_streams(history->replay); at; at = at->next)
        named_stream_save(at, 0, &result.states);
    journal_history_close(history);
    return result;
}

/* The replay ended well, with the streams as they were live after so many blocks. */
static void expect_state(outcome *result, const sample *data, size_t blocks)
{
    const filterd_bytes *live = &data->states[blocks];
    ck_assert_msg(result->status == JOURNAL_END, "%s", result->error.message);
    ck_assert_uint_eq(result->end, data->ends[blocks]);
    ck_assert_uint_eq(result->states.size, live->size);
    ck_assert(!live->size || !memcmp(result->states.data, live->data, live->size));
    filterd_bytes_free(&result->states);
}

static journal_audit audit(const sample *data, journal_audit_mode mode)
{
    static outcome ignored;
    filterd_error error;
    journal_audit check = {
        .dir = data->dir, .mode = mode, .report = count_notice, .context = &ignored};
    ck_assert_msg(journal_audit_run(&check, &error), "%s", error.message);
    return check;
}

static void flip(int fd, uint64_t bit)
{
    uint8_t byte = 0;
    bool read = journal_read_at(fd, &byte, 1, bit / 8) == 1;
    byte ^= 1 << bit % 8;
    if (!read || !journal_write_at(fd, &byte, 1, bit / 8))
        ck_abort_msg("cannot flip a bit");
}

static int open_file(journal_path path, uint64_t *bits)
{
    int fd = open(path.text, O_RDWR);
    ck_assert_int_ge(fd, 0);
    if (bits)
        *bits = 8 * (uint64_t)lseek(fd, 0, SEEK_END);
    return fd;
}

START_TEST(a_replay_from_any_cursor_ends_as_the_live_streams_did)
{
    sample data = sample_write(true);
    for (size_t block = 0; block <= SAMPLE_BLOCKS; block++) {
        outcome result = replay(&data, data.ends[block]);
        expect_state(&result, &data, SAMPLE_BLOCKS);
        ck_assert_uint_eq(result.estimates, (SAMPLE_BLOCKS - block) * SAMPLE_TICKS);
    }
    outcome result = replay(&data, JOURNAL_LATEST);
    expect_state(&result, &data, SAMPLE_BLOCKS);
    ck_assert_uint_eq(result.estimates + result.notices, 0);
    ck_assert_uint_eq(audit(&data, JOURNAL_AUDIT_LOOK).ticks, (size_t)SAMPLE_BLOCKS * SAMPLE_TICKS);
    sample_remove(&data);
}
END_TEST

START_TEST(a_journal_cut_at_any_byte_gives_its_whole_blocks)
{
    sample data = sample_write(false);
    int fd = open_file(journal_series_path(data.dir, JOURNAL_SEGMENTS, 0), NULL);
    size_t blocks = SAMPLE_BLOCKS;
    for (uint64_t size = data.ends[blocks] + 1; size-- > 0;) {
        ck_assert_int_eq(ftruncate(fd, (off_t)size), 0);
        blocks -= size < data.ends[blocks];
        outcome result = replay(&data, JOURNAL_LATEST);
        expect_state(&result, &data, blocks);
    }
    close(fd);
    sample_remove(&data);
}
END_TEST

START_TEST(every_flipped_bit_in_a_journal_is_damage)
{
    sample data = sample_write(false);
    uint64_t bits;
    int fd = open_file(journal_series_path(data.dir, JOURNAL_SEGMENTS, 0), &bits);
    for (uint64_t bit = 0; bit < bits; bit++) {
        flip(fd, bit);
        journal_reader reader = journal_reader_open(data.dir, 0, data.ends[SAMPLE_BLOCKS]);
        journal_block block;
        filterd_error error;
        journal_status status;
        while ((status = journal_reader_next(&reader, &block, &error)) == JOURNAL_OK)
            continue;
        ck_assert(status == JOURNAL_DAMAGED && reader.position <= bit / 8 &&
                  strstr(error.message, ".journal is damaged at byte"));
        journal_reader_close(&reader);
        flip(fd, bit);
    }
    close(fd);
    sample_remove(&data);
}
END_TEST

START_TEST(wrong_bytes_past_the_synced_position_are_a_torn_tail)
{
    sample data = sample_write(false);
    int fd = open_file(journal_series_path(data.dir, JOURNAL_SEGMENTS, 0), NULL);
    ck_assert(journal_synced_write(data.dir, data.ends[3], false, NULL));
    flip(fd, 8 * (data.ends[3] + 40));
    outcome result = replay(&data, JOURNAL_LATEST);
    expect_state(&result, &data, 3);
    close(fd);
    sample_remove(&data);
}
END_TEST

START_TEST(every_flipped_bit_in_a_checkpoint_is_damage)
{
    sample data = sample_write(true);
    uint64_t bits;
    int fd = open_file(journal_series_path(data.dir, JOURNAL_CHECKPOINTS, data.ends[2]), &bits);
    for (uint64_t bit = 0; bit < bits; bit++) {
        journal_summary summary;
        filterd_error error;
        flip(fd, bit);
        if (journal_checkpoint_inspect(data.dir, data.ends[2], true, &summary, &error) !=
            JOURNAL_DAMAGED)
            ck_abort_msg("bit %lu went unseen", bit);
        filterd_bytes_free(&summary.models);
        flip(fd, bit);
    }
    /* The journal stands in for it. */
    flip(fd, 100);
    outcome result = replay(&data, JOURNAL_LATEST);
    expect_state(&result, &data, SAMPLE_BLOCKS);
    ck_assert_uint_eq(result.notices, 1);
    close(fd);
    sample_remove(&data);
}
END_TEST

START_TEST(every_flipped_bit_in_the_other_files_is_damage)
{
    sample data = sample_write(false);
    uint64_t bits;
    int fd = open_file(_i ? journal_model_path(data.dir, data.hash)
                          : journal_path_of("%s/synced", data.dir),
                       &bits);
    for (uint64_t bit = 0; bit < bits; bit++) {
        flip(fd, bit);
        outcome result = replay(&data, JOURNAL_LATEST);
        ck_assert(result.status == JOURNAL_FAILED && strstr(result.error.message, "is damaged"));
        flip(fd, bit);
    }
    close(fd);
    sample_remove(&data);
}
END_TEST

START_TEST(a_repair_gives_up_only_the_damaged_block)
{
    sample data = sample_write(false);
    size_t block = (size_t)_i / 2;
    int fd = open_file(journal_series_path(data.dir, JOURNAL_SEGMENTS, 0), NULL);
    flip(fd, 8 * (data.ends[block] + (_i % 2 ? 9 : 50))); /* in its size, or in its records */
    ck_assert_uint_eq(audit(&data, JOURNAL_AUDIT_REPAIR).problems, 1);
    journal_audit after = audit(&data, JOURNAL_AUDIT_LOOK);
    ck_assert_uint_eq(after.problems, 0);
    ck_assert_uint_eq(after.lost_bytes, data.ends[block + 1] - data.ends[block]);
    outcome result = replay(&data, 0);
    ck_assert(result.status == JOURNAL_END && result.notices == 1);
    ck_assert_uint_eq(result.estimates, (size_t)(SAMPLE_BLOCKS - 1) * SAMPLE_TICKS);
    filterd_bytes_free(&result.states);
    close(fd);
    sample_remove(&data);
}
END_TEST

START_TEST(a_later_format_is_refused_and_left_alone)
{
    sample data = sample_write(false);
    const journal_path files[] = {journal_series_path(data.dir, JOURNAL_SEGMENTS, 0),
                                  journal_model_path(data.dir, data.hash),
                                  journal_path_of("%s/synced", data.dir)};
    int fd = open_file(files[_i], NULL);
    uint8_t header[JOURNAL_HEADER_SIZE];
    ck_assert_int_eq(journal_read_at(fd, header, sizeof header, 0), sizeof header);
    header[2] = JOURNAL_FORMAT + 1;
    memset(header + 4, 0, 4);
    memcpy(header + 4, &(uint32_t){(uint32_t)XXH3_64bits(header, sizeof header)}, 4);
    ck_assert(journal_write_at(fd, header, sizeof header, 0));

    outcome result = replay(&data, JOURNAL_LATEST);
    ck_assert(result.status == JOURNAL_FAILED && strstr(result.error.message, "has format 4"));
    journal_audit repair = {.dir = data.dir, .mode = JOURNAL_AUDIT_REPAIR};
    ck_assert(!journal_audit_run(&repair, &result.error) && repair.problems == 0);
    close(fd);
    sample_remove(&data);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("data directory");
    TEST_CASE(suite, "replay", a_replay_from_any_cursor_ends_as_the_live_streams_did,
              a_journal_cut_at_any_byte_gives_its_whole_blocks,
              wrong_bytes_past_the_synced_position_are_a_torn_tail);
    TEST_CASE(suite, "damage", every_flipped_bit_in_a_journal_is_damage,
              every_flipped_bit_in_a_checkpoint_is_damage);
    TCase *places = tcase_create("places");
    tcase_set_timeout(places, 120);
    tcase_add_loop_test(places, every_flipped_bit_in_the_other_files_is_damage, 0, 2);
    tcase_add_loop_test(places, a_repair_gives_up_only_the_damaged_block, 0, 2 * SAMPLE_BLOCKS);
    tcase_add_loop_test(places, a_later_format_is_refused_and_left_alone, 0, 3);
    suite_add_tcase(suite, places);
    return suite;
}
