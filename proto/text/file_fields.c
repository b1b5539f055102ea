#include "proto/text/file_fields.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/text/cell.h"
#include "proto/text/notes.h"
#include "proto/text/value_columns.h"

#define NO_FIELD SIZE_MAX

typedef struct {
    const filterd_recording_options *options;
    const filterd_wanted *wanted;
    arena *pool;
    const file_fields *giver[FILTERD_MAX_WANTED]; /* of each field, so far */
} assignment;

/* The headers that a silent reading of the file finds for `wanted`, with NULL for none. */
static bool probe(const assignment *job, const char *path, const filterd_wanted *wanted,
                  filterd_wanted *found, filterd_error *error)
{
    filterd_recording_options quiet = *job->options;
    quiet.log = NULL;
    quiet.map.count = 0;
    filterd_recording *recording = filterd_recording_open(path, &quiet, wanted, error);
    *found = (filterd_wanted){0};
    for (size_t i = 0; recording && i < filterd_recording_width(recording); i++) {
        const char *header = filterd_recording_column(recording, i);
        found->names[found->count++] = header ? arena_strdup(job->pool, header) : NULL;
    }
    filterd_recording_close(recording);
    return recording != NULL;
}

static const char *column_name(const assignment *job, size_t field)
{
    return value_column_name(job->options, job->wanted->names[field]);
}

/* As after --map first=price --map second=price. Such a column tells no file from another. */
static bool shares_column(const assignment *job, size_t field)
{
    for (size_t i = 0; i < job->wanted->count; i++)
        if (i != field && strcmp(column_name(job, i), column_name(job, field)) == 0)
            return true;
    return false;
}

/* Each field's column in the file, by rule 2. A file that cannot be read has none. */
static filterd_wanted columns_by_name(const assignment *job, const char *path)
{
    filterd_wanted any = {0}, found;
    for (size_t i = 0; i < job->wanted->count; i++)
        filterd_wanted_add(&any, column_name(job, i), true);
    probe(job, path, &any, &found, NULL);
    for (size_t i = 0; i < found.count; i++)
        found.names[i] = shares_column(job, i) ? NULL : found.names[i];
    return found;
}

static size_t field_of_argument(const filterd_wanted *wanted, const char *argument)
{
    size_t length = strcspn(argument, "=");
    for (size_t i = 0; argument[length] && i < wanted->count; i++)
        if (strlen(wanted->names[i]) == length && !strncmp(argument, wanted->names[i], length))
            return access(argument, F_OK) == 0 ? NO_FIELD : i;
    return NO_FIELD;
}

static size_t field_of_stem(const assignment *job, const char *path)
{
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    const char *stem = arena_printf(job->pool, "%.*s", (int)strcspn(name, "."), name);
    for (size_t i = 0; i < job->wanted->count; i++)
        if (!job->giver[i] && cell_name_match(stem, job->wanted->names[i]))
            return i;
    return NO_FIELD;
}

static bool give(assignment *job, file_fields *file, size_t field, const char *header,
                 filterd_error *error)
{
    const char *name = job->wanted->names[field];
    if (job->giver[field])
        return filterd_fail(error, 0,
                            "%s and %s both give `%s`. Several files are the fields of one "
                            "stream; FIELD=FILE takes just that field from a file",
                            job->giver[field]->path, file->path, name);
    job->giver[field] = file;
    file->field[file->columns.count] = field;
    filterd_wanted_add(&file->columns, header, false);
    notes_add(&(notes){.log = job->options->log, .name = file->path}, 0,
              "its column '%s' is the field `%s`", header, name);
    return true;
}

static bool give_one(assignment *job, file_fields *file, size_t field, filterd_error *error)
{
    const char *name = job->wanted->names[field], *column = column_name(job, field);
    filterd_wanted named = {0}, found;
    filterd_wanted_add(&named, column, true);
    if (probe(job, file->path, &named, &found, NULL) && found.names[0])
        return give(job, file, field, found.names[0], error);
    if (!probe(job, file->path, &(filterd_wanted){0}, &found, error))
        return false;
    if (found.count == 1 && column == name)
        return give(job, file, field, found.names[0], error);
    const char *list = found.names[0];
    for (size_t i = 1; i < found.count; i++)
        list = arena_printf(job->pool, "%s, %s", list, found.names[i]);
    return filterd_fail(error, 0,
                        "%s: there is no column '%s'; --map %s=COLUMN reads it from one of %s",
                        file->path, column, name, list);
}

static bool give_by_name(assignment *job, file_fields *file, const bool *named,
                         filterd_error *error)
{
    filterd_wanted found = columns_by_name(job, file->path);
    for (size_t i = 0; i < found.count; i++)
        if (found.names[i] && !named[i] && !give(job, file, i, found.names[i], error))
            return false;
    return true;
}

static bool give_in_order(assignment *job, file_fields *files, size_t count, filterd_error *error)
{
    size_t fields[FILTERD_MAX_WANTED], left = 0, idle = 0;
    const char *list = "";
    for (size_t i = 0; i < job->wanted->count; i++) {
        if (job->giver[i] || job->wanted->optional[i])
            continue;
        list = arena_printf(job->pool, "%s%s`%s`", list, left ? ", " : "", job->wanted->names[i]);
        fields[left++] = i;
    }
    for (size_t k = 0; k < count; k++)
        idle += !files[k].columns.count;
    if (left && idle != left)
        return filterd_fail(error, 0,
                            "cannot tell which file has %s; write FIELD=FILE, or name a column "
                            "with --map FIELD=COLUMN",
                            list);
    for (size_t k = 0, next = 0; k < count; k++) {
        if (files[k].columns.count)
            continue;
        if (next == left)
            return probe(job, files[k].path, &(filterd_wanted){0}, &files[k].columns, error) &&
                   filterd_fail(error, 0, "%s has none of the model's fields; write FIELD=FILE",
                                files[k].path);
        if (!give_one(job, &files[k], fields[next++], error))
            return false;
    }
    return true;
}

static bool check_regular(const char *path, filterd_error *error)
{
    struct stat file = {0};
    if (strcmp(path, "-") != 0 && stat(path, &file) != 0)
        return filterd_fail(error, 0, "%s: %s", path, strerror(errno));
    return S_ISREG(file.st_mode) ||
           filterd_fail(error, 0, "%s: one of several recordings must be a file, not a pipe", path);
}

file_fields *file_fields_assign(char *const *arguments, size_t count,
                                const filterd_recording_options *options,
                                const filterd_wanted *wanted, arena *pool, filterd_error *error)
{
    assignment job = {.options = options, .wanted = wanted, .pool = pool};
    file_fields *files = arena_alloc(pool, count, sizeof *files);
    bool named[FILTERD_MAX_WANTED] = {0}, ok = value_columns_check_maps(options, wanted, error);
    for (size_t k = 0; ok && k < count; k++) {
        size_t field = field_of_argument(wanted, arguments[k]);
        files[k].path = field == NO_FIELD ? arguments[k] : strchr(arguments[k], '=') + 1;
        ok = check_regular(files[k].path, error) &&
             (field == NO_FIELD || (named[field] = give_one(&job, &files[k], field, error)));
    }
    for (size_t k = 0; ok && k < count; k++)
        ok = files[k].columns.count || give_by_name(&job, &files[k], named, error);
    for (size_t k = 0; ok && k < count; k++) {
        size_t field = files[k].columns.count ? NO_FIELD : field_of_stem(&job, files[k].path);
        ok = field == NO_FIELD || give_one(&job, &files[k], field, error);
    }
    return ok && give_in_order(&job, files, count, error) ? files : NULL;
}

bool file_fields_are_spread(char *const *arguments, size_t count,
                            const filterd_recording_options *options, const filterd_wanted *wanted)
{
    for (size_t k = 0; k < count; k++)
        if (field_of_argument(wanted, arguments[k]) != NO_FIELD)
            return true;
    if (count < 2 || options->key)
        return false;
    assignment job = {.options = options, .wanted = wanted, .pool = arena_new()};
    size_t whole = 0;
    for (size_t k = 0; whole < 2 && k < count; k++) {
        bool lacks = false;
        /* A look into a pipe would use it up. */
        if (check_regular(arguments[k], NULL)) {
            filterd_wanted found = columns_by_name(&job, arguments[k]);
            for (size_t i = 0; i < wanted->count; i++)
                lacks |= !wanted->optional[i] && !found.names[i];
        }
        whole += !lacks;
    }
    arena_free(job.pool);
    return whole < 2;
}
