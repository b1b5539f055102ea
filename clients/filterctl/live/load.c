#include "clients/filterctl/live/load.h"

#include <inttypes.h>
#include <stdlib.h>

#include "clients/lib/transport.h"
#include "core/base/duration.h"
#include "core/base/memory.h"

enum {
    BURST = 4096,          /* messages in a write, so that system calls cost a server little */
    WINDOW = 3 * BURST,    /* in flight: keeps a server busy, within every subscriber's queue */
    MAX_SAMPLES = 1 << 22, /* latencies kept; a phase ends when they are full */
    PATIENCE_SECONDS = 30, /* without an answer, before giving up */
};

typedef struct {
    const load_target *target;
    uint64_t sent, received;
    filterd_error *error;
} flow;

static double seconds_now(void)
{
    return (double)transport_now() / DURATION_SECOND;
}

static bool send_more(flow *traffic, size_t count)
{
    traffic->sent += count;
    return traffic->target->send(traffic->target->context, count, traffic->error);
}

static bool receive_some(flow *traffic, double timeout)
{
    return traffic->target->receive(traffic->target->context, timeout, &traffic->received,
                                    traffic->error);
}

static bool drain_to(flow *traffic, uint64_t in_flight)
{
    double last_answer = seconds_now();
    while (traffic->sent > traffic->received + in_flight) {
        uint64_t before = traffic->received;
        if (!receive_some(traffic, 1))
            return false;
        if (traffic->received > before)
            last_answer = seconds_now();
        else if (seconds_now() - last_answer > PATIENCE_SECONDS)
            return filterd_fail(traffic->error, 0, "%" PRIu64 " messages got no answer",
                                traffic->sent - traffic->received);
    }
    return true;
}

/* Sends at least `count` messages, and for at least `seconds`. */
static bool flood(flow *traffic, uint64_t count, double seconds)
{
    uint64_t last = traffic->sent + count;
    for (double end = seconds_now() + seconds; traffic->sent < last || seconds_now() < end;)
        if (!send_more(traffic, BURST) || !drain_to(traffic, WINDOW - BURST))
            return false;
    return drain_to(traffic, 0);
}

static bool measure_flat_out(flow *traffic, double seconds, load_report *report)
{
    const load_target *target = traffic->target;
    double cpu_before, cpu_after;
    if (!target->cpu_time(target->context, &cpu_before, traffic->error))
        return false;
    uint64_t first = traffic->sent;
    double start = seconds_now();
    if (!flood(traffic, 1, seconds))
        return false;
    double elapsed = seconds_now() - start;
    if (!target->cpu_time(target->context, &cpu_after, traffic->error))
        return false;
    report->messages = traffic->sent - first;
    report->per_second = (double)report->messages / elapsed;
    if (cpu_after > cpu_before)
        report->per_cpu_second = (double)report->messages / (cpu_after - cpu_before);
    return true;
}

static int compare_floats(const void *left, const void *right)
{
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

static load_latency percentiles(float *seconds, size_t count)
{
    qsort(seconds, count, sizeof *seconds, compare_floats);
    return (load_latency){1e6 * seconds[count / 2], 1e6 * seconds[count * 99 / 100]};
}

static bool measure_single(flow *traffic, double seconds, float *samples, load_report *report)
{
    size_t count = 0;
    double now = seconds_now(), end = now + seconds;
    do {
        double start = now;
        if (!send_more(traffic, 1) || !drain_to(traffic, 0))
            return false;
        now = seconds_now();
        samples[count++] = (float)(now - start);
    } while (now < end && count < MAX_SAMPLES);
    report->single = percentiles(samples, count);
    return true;
}

/* Message i is due at start + i / rate, and its latency counts from then, however late it is sent:
 * a stall delays every message that falls due during it. */
static bool measure_paced(flow *traffic, double seconds, float *samples, load_report *report)
{
    double rate = report->rate, start = seconds_now();
    uint64_t first = traffic->sent, timed = 0;
    uint64_t total = rate * seconds < MAX_SAMPLES ? (uint64_t)(rate * seconds) + 1 : MAX_SAMPLES;
    while (timed < total) {
        uint64_t due = (uint64_t)((seconds_now() - start) * rate) + 1;
        uint64_t limit = timed + WINDOW < total ? timed + WINDOW : total;
        uint64_t last = first + (due < limit ? due : limit);
        if (last > traffic->sent && !send_more(traffic, last - traffic->sent))
            return false;
        bool must_wait = traffic->sent == first + limit;
        if (must_wait ? !drain_to(traffic, traffic->sent - traffic->received - 1)
                      : !receive_some(traffic, 0))
            return false;
        double elapsed = seconds_now() - start;
        for (; timed < total && first + timed < traffic->received; timed++)
            samples[timed] = (float)(elapsed - (double)timed / rate);
    }
    report->paced = percentiles(samples, total);
    return true;
}

bool load_run(const load_target *target, const load_plan *plan, load_report *report,
              filterd_error *error)
{
    flow traffic = {.target = target, .error = error};
    *report = (load_report){0};
    float *samples = memory_new(MAX_SAMPLES, sizeof *samples);
    bool ok = flood(&traffic, plan->warm_up, 0) &&
              (plan->flat_out <= 0 || measure_flat_out(&traffic, plan->flat_out, report)) &&
              (plan->single <= 0 || measure_single(&traffic, plan->single, samples, report));
    if (ok && plan->paced > 0) {
        report->rate = plan->rate > 0 ? plan->rate : report->per_second / 2;
        ok = report->rate <= 0 || measure_paced(&traffic, plan->paced, samples, report);
    }
    free(samples);
    return ok;
}

void load_print_json(const load_report *report, FILE *out)
{
    fprintf(out,
            "{\"ticks\": %" PRIu64 ", \"per_second\": %.0f, \"per_cpu_second\": %.0f, "
            "\"p50_us\": %.2f, \"p99_us\": %.2f, "
            "\"paced_rate\": %.0f, \"paced_p50_us\": %.2f, \"paced_p99_us\": %.2f}\n",
            report->messages, report->per_second, report->per_cpu_second, report->single.p50,
            report->single.p99, report->rate, report->paced.p50, report->paced.p99);
}
