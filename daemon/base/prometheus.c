#include "daemon/base/prometheus.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>

#include "proto/text/number.h"

static void begin(filterd_bytes *out, const char *name, const char *help, const char *type)
{
    filterd_bytes_printf(out, "# HELP filterd_%s %s\n# TYPE filterd_%s %s\n", name, help, name,
                         type);
}

void prometheus_family(filterd_bytes *out, const char *name, const char *help)
{
    const char *last = strrchr(name, '_');
    begin(out, name, help, last && strcmp(last, "_total") == 0 ? "counter" : "gauge");
}

static void put_number(filterd_bytes *out, double value)
{
    char text[FILTERD_NUMBER_SIZE];
    if (isinf(value))
        filterd_bytes_printf(out, "%cInf", value > 0 ? '+' : '-');
    else
        filterd_bytes_append(out, text, filterd_number_format(value, text));
}

static void put_label_value(filterd_bytes *out, const char *text)
{
    while (*text) {
        size_t plain = strcspn(text, "\\\"\n");
        filterd_bytes_append(out, text, plain);
        text += plain;
        if (*text) {
            filterd_bytes_printf(out, "\\%c", *text == '\n' ? 'n' : *text);
            text++;
        }
    }
}

void prometheus_sample(filterd_bytes *out, const char *name, double value, ...)
{
    if (isnan(value))
        return;
    filterd_bytes_printf(out, "filterd_%s", name);
    va_list labels;
    va_start(labels, value);
    bool any = false;
    for (const char *label; (label = va_arg(labels, const char *)); any = true) {
        filterd_bytes_printf(out, "%s%s=\"", any ? "\"," : "{", label);
        put_label_value(out, va_arg(labels, const char *));
    }
    va_end(labels);
    filterd_bytes_printf(out, "%s ", any ? "\"}" : "");
    put_number(out, value);
    filterd_bytes_append(out, "\n", 1);
}

void prometheus_single(filterd_bytes *out, const char *name, const char *help, double value)
{
    prometheus_family(out, name, help);
    prometheus_sample(out, name, value, NULL);
}

void prometheus_histogram(filterd_bytes *out, const char *name, const char *help,
                          const double *bounds, const uint64_t *counts, size_t count, double sum)
{
    begin(out, name, help, "histogram");
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++) {
        total += counts[i];
        filterd_bytes_printf(out, "filterd_%s_bucket{le=\"", name);
        put_number(out, bounds[i]);
        filterd_bytes_printf(out, "\"} %" PRIu64 "\n", total);
    }
    filterd_bytes_printf(out, "filterd_%s_sum ", name);
    put_number(out, sum);
    filterd_bytes_printf(out, "\nfilterd_%s_count %" PRIu64 "\n", name, total);
}
