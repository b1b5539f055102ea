#include "daemon/base/settings.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "core/base/arena.h"
#include "core/base/duration.h"
#include "core/base/memory.h"
#include "proto/journal/record.h"
#include "proto/rpc/frame.h"

#define LARGEST 0x1p60 /* of any count or size, so that sums of them cannot overflow */

#define ROW(member, type, ...)                                                                     \
    {                                                                                              \
#member, offsetof(config, member), SETTING_##type, .placeholder = __VA_ARGS__              \
    }

const setting settings_table[] = {
    ROW(models, PATH, "DIR", NULL, "the model files; changes take effect at once"),
    ROW(listen, TEXT, "HOST:PORT", "127.0.0.1:7420", "MessagePack-RPC; port 0 takes a free one"),
    ROW(line, TEXT, "HOST:PORT", NULL, "take InfluxDB line protocol"),
    ROW(http, TEXT, "HOST:PORT", NULL, "the dashboard, /events, /metrics, /api and /write"),
    ROW(line_out, TEXT, "HOST:PORT", NULL, "send estimates there in line protocol"),
    ROW(threads, COUNT, "N", "1", "threads that run the engines", 1, CONFIG_MAX_THREADS),
    ROW(log_level, TEXT, "LEVEL", "info", "error, warning, info or debug"),

    ROW(tokens, PATH, "FILE", NULL, "lines of `write TOKEN` or `read TOKEN`"),
    ROW(tls_cert, PATH, "FILE", NULL, "serve TLS with this PEM certificate chain"),
    ROW(tls_key, PATH, "FILE", NULL, "its private key"),
    ROW(insecure, SWITCH, NULL, NULL, "listen beyond loopback without tokens"),
    ROW(http_hosts, TEXT, "A,B", NULL, "further names that a Host header may give"),
    ROW(http_origins, TEXT, "A,B", NULL, "web origins that may call the HTTP API"),
    ROW(stream_metrics, SWITCH, NULL, NULL, "series for each stream in /metrics"),

    ROW(mqtt, TEXT, "URL", NULL, "take the models' topics from mqtt://HOST:PORT or mqtts://"),
    ROW(mqtt_user, TEXT, "NAME", NULL, "log in to the broker"),
    ROW(mqtt_password, TEXT, "TEXT", NULL, "with this; put it in the config file"),
    ROW(mqtt_ca, PATH, "FILE", NULL, "trust this authority for TLS to the broker"),
    ROW(mqtt_cert, PATH, "FILE", NULL, "client certificate for the broker"),
    ROW(mqtt_key, PATH, "FILE", NULL, "its private key"),
    ROW(mqtt_client, TEXT, "NAME", NULL, "the start of this daemon's client ids"),
    ROW(mqtt_publish, TEXT, "TOPIC", NULL, "publish estimates and alarms under this topic"),
    ROW(webhook, TEXT, "URL", NULL, "post each alarm there, as JSON"),
    ROW(webhook_queue, SIZE, "SIZE", "8M", "most alarms to keep for it", 1 << 16, 1 << 26),

    ROW(data, PATH, "DIR", NULL, "keep a journal and checkpoints there, or in NATS"),
    ROW(retain_size, SIZE, "SIZE", "4G", "most journal to keep", 1),
    ROW(retain_age, DURATION, "TIME", "7d", "oldest journal to keep"),
    ROW(checkpoint_every, DURATION, "TIME", "5min", "longest time between checkpoints"),
    ROW(recover, SWITCH, NULL, NULL, "go on past damage in the data directory"),

    ROW(nats, TEXT, "URL", NULL, "join a cluster on this NATS JetStream"),
    ROW(nats_credentials, PATH, "FILE", NULL, "a NATS .creds file"),
    ROW(nats_ca, PATH, "FILE", NULL, "trust this authority for TLS to NATS"),
    ROW(nats_cert, PATH, "FILE", NULL, "client certificate for NATS"),
    ROW(nats_key, PATH, "FILE", NULL, "its private key"),
    ROW(nats_prefix, TEXT, "NAME", "filterd", "the cluster's name within NATS"),
    ROW(nats_set_retention, SWITCH, NULL, NULL,
        "make these data and retain_ settings the cluster's"),
    ROW(nats_publish, TEXT, "SUBJECT", NULL, "also publish estimates under this subject"),
    ROW(node, TEXT, "NAME", NULL, "this daemon's name in the cluster"),
    ROW(partitions, COUNT, "N", "16", "of a new cluster", 1, 1024),
    ROW(replicas, COUNT, "N", "0", "JetStream copies in a new cluster; 0 chooses", 0, 5),
    ROW(lease, DURATION, "TIME", "5s", "how long a silent daemon keeps its partitions"),

    ROW(max_frame, SIZE, "SIZE", "4M", "largest RPC frame", 1024, 1 << 30),
    ROW(max_depth, COUNT, "N", "8", "deepest nesting in a frame", 4, RPC_MAX_DEPTH),
    ROW(frame_timeout, DURATION, "TIME", "30s", "time to finish a frame, or to log in"),
    ROW(max_connections, COUNT, "N", "10000", "clients at once", 1),
    ROW(max_subscriptions, COUNT, "N", "10000", "of one connection", 1),
    ROW(max_streams, COUNT, "N", "1000000", "streams at once", 1),
    ROW(max_name, COUNT, "N", "255", "bytes in a stream's name or a pattern", 3, JOURNAL_MAX_NAME),
    ROW(max_queue, SIZE, "SIZE", "32M", "how far a subscriber may fall behind", 1024),
    ROW(max_queue_total, SIZE, "SIZE", "1G", "queued for all RPC clients together", 1024),
    ROW(max_body, SIZE, "SIZE", "32M", "largest body of POST /write and /ticks", 1024),
    ROW(max_ahead, DURATION, "TIME", "1h", "how far a tick may lie past the clock"),
};

const size_t settings_count = COUNT_OF(settings_table);

static size_t shared_start(const char *name, const char *key, size_t size)
{
    size_t i = 0;
    while (i < size && name[i] && name[i] == (key[i] == '-' ? '_' : tolower((uint8_t)key[i])))
        i++;
    return i;
}

const setting *settings_find(const char *key, size_t size, filterd_error *error)
{
    const setting *nearest = NULL;
    size_t longest = 2;
    for (const setting *row = settings_table; row < settings_table + settings_count; row++) {
        size_t shared = shared_start(row->key, key, size);
        if (shared == size && !row->key[shared])
            return row;
        if (shared > longest) {
            longest = shared;
            nearest = row;
        }
    }
    filterd_error_set(error, 0, "unknown setting '%.*s'", (int)size, key);
    if (nearest)
        filterd_error_set(error, 0, "%s; did you mean %s?", error->message, nearest->key);
    return NULL;
}

bool settings_is_one_of(const char *text, const char *const *words)
{
    while (*words && strcasecmp(text, *words) != 0)
        words++;
    return *words != NULL;
}

static bool parse_switch(const char *text, bool *out, filterd_error *error)
{
    *out = settings_is_one_of(text, (const char *[]){"true", "yes", "on", "1", NULL});
    return *out || settings_is_one_of(text, (const char *[]){"false", "no", "off", "0", NULL}) ||
           filterd_fail(error, 0, "found '%s', expected true or false", text);
}

/* K, M, G and T count in 1024s, whether or not B or iB follows. NaN for another unit. */
static double size_unit(const char *text)
{
    static const char prefixes[] = "KMGT";
    text += strspn(text, " ");
    const char *prefix = *text ? strchr(prefixes, toupper((uint8_t)*text)) : NULL;
    if (!settings_is_one_of(text + !!prefix, (const char *[]){"", "b", "ib", NULL}))
        return NAN;
    return prefix ? ldexp(1, 10 * (int)(prefix - prefixes + 1)) : 1;
}

static bool parse_amount(const setting *which, const char *text, size_t *out, filterd_error *error)
{
    char *end;
    double value = strtod(text, &end);
    if (which->kind == SETTING_SIZE)
        value = floor(value * size_unit(end));
    if (end == text || value != floor(value) || (which->kind == SETTING_COUNT && *end))
        return filterd_fail(error, 0, "found '%s', expected %s", text,
                            which->kind == SETTING_SIZE ? "a size such as 65536, 512K, 32M or 4G"
                                                        : "a whole number");
    if (value < (double)which->least)
        return filterd_fail(error, 0, "found %s, expected %zu or more", text, which->least);
    double most = which->most ? (double)which->most : LARGEST;
    if (value > most)
        return filterd_fail(error, 0, "found %s, expected at most %.0f", text, most);
    *out = (size_t)value;
    return true;
}

bool settings_assign(config *settings, const setting *which, const char *text, filterd_error *error)
{
    void *member = (char *)settings + which->offset;
    switch (which->kind) {
    case SETTING_SWITCH:
        return parse_switch(text, member, error);
    case SETTING_COUNT:
    case SETTING_SIZE:
        return parse_amount(which, text, member, error);
    case SETTING_DURATION:
        return (duration_parse(text, DURATION_SECOND, member) && *(int64_t *)member > 0) ||
               filterd_fail(error, 0, "found '%s', expected " DURATION_HELP ", above zero", text);
    default:
        if (which->kind == SETTING_PATH && text[0] == '~')
            return filterd_fail(
                error, 0, "found '%s', but only a shell expands ~; give the whole path", text);
        *(const char **)member = arena_strdup(settings->pool, text);
        return *text || filterd_fail(error, 0, "found nothing, expected %s", which->placeholder);
    }
}

void settings_print_help(void)
{
    puts("Usage: filterd --models DIR [OPTION...]\n"
         "Filters streams of ticks as they arrive, and sends on the estimates.\n\n"
         "  --config FILE             YAML with any option below as a key: `max_queue: 64M`");
    for (const setting *row = settings_table; row < settings_table + settings_count; row++) {
        char flag[64];
        snprintf(flag, sizeof flag, "%s %s", row->key, row->placeholder ? row->placeholder : "");
        for (char *bar = flag; (bar = strchr(bar, '_'));)
            *bar = '-';
        printf("  --%-23s %s", flag, row->help);
        if (row->initial)
            printf(" (%s)", row->initial);
        putchar('\n');
    }
    puts("  --help, --version\n\n"
         "SIGHUP reads the models again. SIGTERM and SIGINT finish what has arrived, then exit.");
}
