#include "proto/text/notes.h"

#include <ctype.h>
#include <stdarg.h>

#define NAMED_ROWS 3 /* of one cause */

static void begin_line(const notes *out, int line, const char *kind)
{
    if (line)
        fprintf(out->log, "%s:%d: %s: ", out->name, line, kind);
    else
        fprintf(out->log, "%s: %s: ", out->name, kind);
}

void notes_add(const notes *out, int line, const char *format, ...)
{
    if (!out->log)
        return;
    va_list arguments;
    va_start(arguments, format);
    begin_line(out, line, "note");
    vfprintf(out->log, format, arguments);
    fputc('\n', out->log);
    va_end(arguments);
}

static refusal_cause *find_cause(notes *out, const char *message)
{
    uint64_t hash = 0;
    for (bool quoted = false; *message; message++) {
        /* An apostrophe inside a word, as in "the stream's", opens no quotation. */
        if (*message == '\'')
            quoted = !quoted && (!hash || message[-1] == ' ');
        else if (!quoted && isalpha((unsigned char)*message))
            hash = 31 * hash + (unsigned char)*message;
    }
    for (size_t i = 0; i < out->cause_count; i++)
        if (out->causes[i].hash == hash || i + 1 == NOTES_CAUSES)
            return &out->causes[i];
    out->causes[out->cause_count].hash = hash;
    return &out->causes[out->cause_count++];
}

static void add_line(refusal_cause *cause, int line)
{
    size_t count = cause->range_count;
    if (count && line - 1 == cause->ranges[count - 1].last)
        cause->ranges[count - 1].last = line;
    else if (count && line == cause->ranges[count - 1].first - 1) /* a file read backwards */
        cause->ranges[count - 1].first = line;
    else if (count == NOTES_RANGES)
        cause->more_ranges = true;
    else
        cause->ranges[count].first = cause->ranges[cause->range_count++].last = line;
}

void notes_refuse(notes *out, int line, const char *message)
{
    out->refused++;
    if (!out->log)
        return;
    refusal_cause *cause = find_cause(out, message);
    if (!cause->count)
        cause->first_line = line;
    if (++cause->count > NAMED_ROWS) {
        add_line(cause, line);
        return;
    }
    begin_line(out, line, "refused");
    fprintf(out->log, "%s\n", message);
}

void notes_finish(const notes *out)
{
    for (const refusal_cause *cause = out->causes; cause < out->causes + out->cause_count;
         cause++) {
        if (!cause->range_count)
            continue;
        begin_line(out, 0, "refused");
        fprintf(out->log, "%zu more like line %d:", cause->count - NAMED_ROWS, cause->first_line);
        for (size_t i = 0; i < cause->range_count; i++) {
            fprintf(out->log, "%s %d", i ? "," : "", cause->ranges[i].first);
            if (cause->ranges[i].last > cause->ranges[i].first)
                fprintf(out->log, "-%d", cause->ranges[i].last);
        }
        fputs(cause->more_ranges ? ", ...\n" : "\n", out->log);
    }
}
