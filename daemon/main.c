/* filterd: the loop, its signals, and what systemd is told. */
#include <cblas.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>

#include "core/base/memory.h"
#include "daemon/base/clock.h"
#include "daemon/base/log.h"
#include "daemon/local.h"
#include "daemon/models/watcher.h"
#include "daemon/services.h"

#define SWEEP_MS 50 /* how late an alarm, an expiry or a held-back estimate may be */

/* After SIGTERM, ticks that are on their way still count: the daemon goes on until senders have
 * been quiet for one period, but for no more than so many. */
#define DRAIN_MS 20
#define DRAIN_PERIODS 100

static const int signal_numbers[] = {SIGTERM, SIGINT, SIGHUP};

typedef struct {
    server host;
    uv_loop_t loop;
    uv_prepare_t before_poll;
    uv_check_t after_poll;
    uv_timer_t sweep, watchdog, drain;
    uv_signal_t signals[COUNT_OF(signal_numbers)];
    uint64_t heard; /* input so far, at the last look */
    unsigned drain_periods;
    bool sweeping, stopping, stopped;
} process;

static process *process_of(const void *handle)
{
    return ((const uv_handle_t *)handle)->data;
}

static void on_before_poll(uv_prepare_t *handle)
{
    server_turn(&process_of(handle)->host);
}

static void on_after_poll(uv_check_t *handle)
{
    server_turn(&process_of(handle)->host);
}

static bool sweep(void *context, int64_t deadline)
{
    process *self = context;
    hub *streams = self->host.hub;
    self->sweeping = !self->stopped && (!hub_sweep_until(streams, deadline) ||
                                        !pubsub_catch_up(hub_pubsub(streams), deadline));
    return !self->sweeping;
}

static void on_sweep(uv_timer_t *timer)
{
    process *self = process_of(timer);
    if (!self->sweeping)
        server_run_sliced(&self->host, sweep, self);
}

static void on_watchdog(uv_timer_t *timer)
{
    (void)timer;
    sd_notify(0, "WATCHDOG=1");
}

static void stop(process *self)
{
    self->stopped = true;
    uv_timer_stop(&self->drain);
    uv_timer_stop(&self->sweep);
    background_close(self->host.background);
    services_stop(&self->host);
}

static void on_drain(uv_timer_t *timer)
{
    process *self = process_of(timer);
    uint64_t heard = self->host.stats.bytes_in + self->host.stats.ticks;
    bool quiet = self->drain_periods && heard == self->heard && !server_paused(&self->host);
    self->heard = heard;
    if (!hub_is_busy(self->host.hub) && (quiet || self->drain_periods >= DRAIN_PERIODS))
        stop(self);
    else if (++self->drain_periods == DRAIN_PERIODS)
        server_pause(&self->host); /* so that busy streams can catch up */
}

static void on_signal(uv_signal_t *handle, int number)
{
    process *self = process_of(handle);
    if (self->stopped)
        return;
    if (number == SIGHUP) {
        log_info("reading the models again, on SIGHUP");
        watcher_reload(self->host.watcher, NULL, NULL);
    } else if (self->stopping) {
        stop(self);
    } else {
        self->stopping = true;
        log_info("stopping, on %s", number == SIGINT ? "SIGINT" : "SIGTERM");
        sd_notify(0, "STOPPING=1");
        hub_unpark(self->host.hub);
        uv_timer_start(&self->drain, on_drain, 0, DRAIN_MS);
    }
}

/* These handles do not keep the loop alive, so they serve until the services have closed theirs. */
static void adopt(process *self, void *handle)
{
    ((uv_handle_t *)handle)->data = self;
    uv_unref(handle);
}

static void open_handles(process *self)
{
    uv_idle_init(&self->loop, &self->host.idle);
    uv_prepare_init(&self->loop, &self->before_poll);
    uv_prepare_start(&self->before_poll, on_before_poll);
    adopt(self, &self->before_poll);
    uv_check_init(&self->loop, &self->after_poll);
    uv_check_start(&self->after_poll, on_after_poll);
    adopt(self, &self->after_poll);

    uv_timer_t *timers[] = {&self->sweep, &self->watchdog, &self->drain};
    for (size_t i = 0; i < COUNT_OF(timers); i++) {
        uv_timer_init(&self->loop, timers[i]);
        adopt(self, timers[i]);
    }
    uv_timer_start(&self->sweep, on_sweep, 0, SWEEP_MS); /* `silent` is back before any tick */
    uint64_t microseconds;
    if (sd_watchdog_enabled(0, &microseconds) > 0)
        uv_timer_start(&self->watchdog, on_watchdog, 0, microseconds / 1000 / 3 + 1);

    for (size_t i = 0; i < COUNT_OF(signal_numbers); i++) {
        uv_signal_init(&self->loop, &self->signals[i]);
        uv_signal_start(&self->signals[i], on_signal, signal_numbers[i]);
        adopt(self, &self->signals[i]);
    }
}

static void close_handle(uv_handle_t *handle, void *unused)
{
    (void)unused;
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

static bool run(process *self)
{
    filterd_error error;
    open_handles(self);
    bool started = services_start(&self->host, &error);
    if (started) {
        if (!self->host.backend.remote) /* recovery had nobody to hold up */
            hub_set_background(self->host.hub, self->host.background);
        log_info("filterd " FILTERD_VERSION " is ready");
        sd_notify(0, "READY=1");
    } else {
        log_error("%s", error.message);
        stop(self);
    }
    uv_run(&self->loop, UV_RUN_DEFAULT);
    uv_walk(&self->loop, close_handle, NULL);
    uv_run(&self->loop, UV_RUN_DEFAULT);
    services_free();
    if (started)
        log_info("stopped");
    return started && !hub_failure(self->host.hub);
}

static void prepare_process(void)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a file size limit then fails a write, like a full disk */
    openblas_set_num_threads(1);
    /* Otherwise malloc puts off merging small blocks, and then merges a million in one call. */
    mallopt(M_MXFAST, 0);
    /* A large buffer then grows by remapping. By default, ones of up to 32 MB may be copied. */
    mallopt(M_MMAP_THRESHOLD, 4 << 20);
    mallopt(M_TRIM_THRESHOLD, 32 << 20); /* fresh pages cost more than the ticks in them */
    struct rlimit files;
    if (!getrlimit(RLIMIT_NOFILE, &files)) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

static bool serve(const config *settings)
{
    prepare_process();
    process self = {
        .host = {.backend = local_backend, .config = settings, .stats.started = clock_wall()}};
    server *host = &self.host;
    host->loop = &self.loop;
    filterd_error error;
    int status = uv_loop_init(&self.loop);
    if (status) {
        log_error("cannot start the event loop: %s", uv_strerror(status));
        return false;
    }
    if (settings->tokens)
        host->tokens = tokens_load(settings->tokens, &error);
    if (host->tokens || !settings->tokens)
        host->workers = workers_new(settings->threads, &error);

    bool served = false;
    if (host->workers) {
        host->hub = hub_new(settings, &host->stats, host->workers);
        host->background = background_new(host->loop);
        if (!settings->nats) /* there it has only copies, and each partition's hub tells */
            pubsub_on_alarm(hub_pubsub(host->hub), server_tell_alarm, host);
        served = run(&self);
        hub_free(host->hub);
        background_free(host->background);
        workers_free(host->workers);
    } else {
        log_error("%s", error.message);
    }
    tokens_free(host->tokens);
    uv_loop_close(&self.loop);
    return served;
}

int main(int argc, char **argv)
{
    config settings;
    filterd_error error;
    config_result result = config_read(&settings, argc, argv, &error);
    if (result == CONFIG_RUN && !log_open(settings.log_level)) {
        filterd_error_set(&error, 0,
                          "log_level: found '%s', expected error, warning, info or debug",
                          settings.log_level);
        result = CONFIG_WRONG;
    }
    int status = 0;
    if (result == CONFIG_WRONG) {
        fprintf(stderr, "filterd: %s\nTry 'filterd --help'.\n", error.message);
        status = 2;
    } else if (result == CONFIG_RUN) {
        status = !serve(&settings);
    }
    config_free(&settings);
    return status;
}
