/* The client's parts that need no daemon; tests/integration has the rest. */
#include <time.h>

#include "clients/filterctl/live/load.h"
#include "clients/lib/outbox.h"
#include "clients/lib/subscriptions.h"
#include "proto/rpc/pack.h"
#include "proto/rpc/packed.h"
#include "tests/unit/harness.h"

#define ROOMY_FRAME ((size_t)1 << 20)

static msgpack_zone zone;

static rpc_message decode(const filterd_bytes *frame)
{
    rpc_message message;
    ck_assert(zone.chunk_size || msgpack_zone_init(&zone, MSGPACK_ZONE_CHUNK_SIZE));
    ck_assert(rpc_message_read(&zone, frame->data, frame->size, &message));
    return message;
}

static void add_tick(outbox *box, const char *stream, int64_t id)
{
    outbox_add(box, stream, strlen(stream), id, (double[]){1.5}, 1, id);
}

START_TEST(a_batch_names_each_stream_once)
{
    outbox *box = outbox_new("me");
    const char *streams[] = {"m.a", "m.b", "m.a", "m.ab", "m.b"};
    for (int i = 0; i < 5; i++)
        add_tick(box, streams[i], i);
    ck_assert(!outbox_fits(box, 3, 2, ROOMY_FRAME));
    rpc_message request = decode(outbox_seal(box, 7));
    ck_assert_uint_eq(request.params.ptr[0].via.array.size, 3);
    ck_assert_mem_eq(request.params.ptr[1].via.bin.ptr, ((uint32_t[]){0, 1, 0, 2, 1}), 20);
    ck_assert_ptr_null(outbox_seal(box, 8));
    outbox_free(box);
}
END_TEST

START_TEST(a_full_batch_fits_the_daemons_frame)
{
    char source[RPC_MAX_SOURCE + 1] = {0}, name[64];
    outbox *box = outbox_new(memset(source, 's', RPC_MAX_SOURCE));
    for (size_t limit = 256; limit <= ROOMY_FRAME; limit *= 2) {
        for (int id = 0;
             snprintf(name, sizeof name, "m.%040d", id), outbox_fits(box, 42, 1, limit);)
            add_tick(box, name, id++);
        ck_assert_uint_le(outbox_seal(box, UINT32_MAX)->size, limit);
    }
    outbox_free(box);
}
END_TEST

START_TEST(a_sync_confirms_only_earlier_batches_though_numbers_wrap)
{
    outbox *box = outbox_new("me");
    filterd_client_counts counts = {0};
    add_tick(box, "m.a", 1);
    outbox_seal(box, UINT32_MAX);
    add_tick(box, "m.a", 2);
    outbox_seal(box, 2);
    outbox_confirm(box, 1, &counts);
    ck_assert_uint_eq(counts.confirmed, 1);

    filterd_bytes resent = {0};
    outbox_resend(box, &resent);
    ck_assert_uint_eq(resent.size, outbox_size(box));
    ck_assert_uint_eq(decode(&resent).id, 2);
    filterd_bytes_free(&resent);
    outbox_free(box);
}
END_TEST

static void add_seq(void *context, const filterd_update *update)
{
    *(uint64_t *)context = *(uint64_t *)context * 10 + update->estimate.seq;
}

/* The seqs that were handed on, as decimal digits; UINT64_MAX if the batch was refused. */
static uint64_t deliver(subscription *self, uint64_t first, uint64_t last, int64_t cov_at)
{
    filterd_bytes frame = {0}, names = {0}, rows = {0};
    for (uint64_t seq = first; seq <= last; seq++) {
        filterd_bytes_printf(&names, "m.a\n");
        filterd_bytes_append(&rows, &(rpc_row){.seq = seq, .t = (int64_t)seq}, sizeof(rpc_row));
        filterd_bytes_append(&rows, (double[3]){0}, sizeof(double[3]));
    }
    pack_notification(&frame, "estimates", 4);
    pack_int(&frame, 1);
    pack_map(&frame, 3);
    pack_key_int(&frame, "width", 3);
    pack_key_int(&frame, "channels", 1);
    pack_text(&frame, "reference");
    pack_map(&frame, 3);
    pack_key_int(&frame, "states", 1);
    pack_key_int(&frame, "mean", 1);
    pack_key_int(&frame, "cov", cov_at);
    pack_str(&frame, (const char *)names.data, names.size);
    pack_bin(&frame, rows.data, rows.size);

    uint64_t seqs = 0;
    filterd_client_options handlers = {.context = &seqs, .on_estimate = add_seq};
    bool ok = subscription_deliver(self, decode(&frame).params, &handlers);
    filterd_bytes_free(&frame);
    filterd_bytes_free(&names);
    filterd_bytes_free(&rows);
    return ok ? seqs : UINT64_MAX;
}

START_TEST(a_renewed_replay_skips_what_was_delivered)
{
    subscription *self = subscription_new(1, ">", &(filterd_subscribe_options){.replay = true});
    filterd_bytes request = {0};
    ck_assert_uint_eq(deliver(self, 1, 3, 2), 123);
    subscription_request(self, 1, &request);
    ck_assert_uint_eq(deliver(self, 2, 5, 2), 45);
    ck_assert_uint_eq(deliver(self, 1, 2, 2), 12); /* the stream expired, and began again */
    filterd_bytes_free(&request);
    subscription_free(self);
}
END_TEST

START_TEST(a_layout_that_points_outside_its_rows_is_refused)
{
    subscription *self = subscription_new(1, ">", NULL);
    ck_assert_uint_eq(deliver(self, 1, 1, 3), UINT64_MAX);
    ck_assert_uint_eq(deliver(self, 1, 1, -1), UINT64_MAX);
    subscription_free(self);
}
END_TEST

/* A relay that spends exactly a microsecond of CPU on a message, and can stall once. */
typedef struct {
    uint64_t queued, relayed;
    long stall; /* nanoseconds */
} relay;

static bool relay_send(void *context, size_t count, filterd_error *error)
{
    (void)error;
    ((relay *)context)->queued += count;
    return true;
}

static bool relay_receive(void *context, double timeout, uint64_t *count, filterd_error *error)
{
    (void)timeout, (void)error;
    relay *self = context;
    nanosleep(&(struct timespec){.tv_nsec = self->stall}, NULL);
    *count += self->queued;
    *self = (relay){.relayed = self->relayed + self->queued};
    return true;
}

static bool relay_cpu_time(void *context, double *seconds, filterd_error *error)
{
    (void)error;
    *seconds = 1e-6 * (double)((relay *)context)->relayed;
    return true;
}

START_TEST(throughput_counts_the_servers_time_after_the_warm_up)
{
    load_target target = {&(relay){0}, relay_send, relay_receive, relay_cpu_time};
    load_report report;
    ck_assert(load_run(&target, &(load_plan){.warm_up = 50000, .flat_out = 0.01}, &report, NULL));
    ck_assert_double_eq_tol(report.per_cpu_second, 1e6, 1e-3);
}
END_TEST

START_TEST(a_stall_is_charged_to_every_paced_message_that_it_delays)
{
    load_target target = {&(relay){.stall = 50000000}, relay_send, relay_receive, relay_cpu_time};
    load_report report;
    ck_assert(load_run(&target, &(load_plan){.paced = 0.02, .rate = 1e4}, &report, NULL));
    ck_assert_double_ge(report.paced.p50, 30000);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("client");
    TEST_CASE(suite, "outbox", a_batch_names_each_stream_once, a_full_batch_fits_the_daemons_frame,
              a_sync_confirms_only_earlier_batches_though_numbers_wrap);
    TEST_CASE(suite, "subscriptions", a_renewed_replay_skips_what_was_delivered,
              a_layout_that_points_outside_its_rows_is_refused);
    TEST_CASE(suite, "load", throughput_counts_the_servers_time_after_the_warm_up,
              a_stall_is_charged_to_every_paced_message_that_it_delays);
    return suite;
}
