#include "daemon/models/scan.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "core/base/memory.h"
#include "proto/rpc/names.h"

/* Sets a bit of *parts for each file that exists. */
static uint64_t digest_stats(const char *yaml_path, unsigned *parts)
{
    *parts = 0;
    uint64_t digest = 0;
    for (filterd_part part = 0; part < FILTERD_PARTS; part++) {
        char *path = filterd_part_path(yaml_path, part);
        struct stat file;
        if (stat(path, &file))
            file = (struct stat){0};
        else
            *parts |= 1U << part;
        free(path);
        const int64_t facts[] = {(int64_t)file.st_dev, (int64_t)file.st_ino, file.st_size,
                                 file.st_mtim.tv_sec,  file.st_mtim.tv_nsec, file.st_ctim.tv_sec,
                                 file.st_ctim.tv_nsec};
        digest = XXH3_64bits_withSeed(facts, sizeof facts, digest);
    }
    return digest;
}

static scan_entry *find_or_add(scan_entry **entries, const char *name)
{
    scan_entry *entry;
    HASH_FIND_STR(*entries, name, entry);
    if (entry)
        return entry;
    entry = memory_new(1, sizeof *entry);
    entry->name = memory_strdup(name);
    HASH_ADD_KEYPTR(hh, *entries, entry->name, strlen(name), entry);
    if (!entry->hh.tbl)
        abort(); /* as memory.h does */
    return entry;
}

void scan_forget(scan_entry **entries, scan_entry *entry)
{
    HASH_DELETE(hh, *entries, entry);
    if (entry->model)
        filterd_model_release(entry->model);
    filterd_source_free(&entry->source);
    free(entry->error);
    free(entry->name);
    free(entry);
}

/* `settled` is the digest that the files must still have once read, or 0 for any. */
static bool load(scan_entry *entry, const char *path, uint64_t settled, filterd_error *error)
{
    char hash[FILTERD_HASH_SIZE];
    if (!filterd_source_read(path, &entry->source, error)) {
        entry->read = 0; /* the cause may pass, so the next scan tries again */
        entry->hash[0] = '\0';
        return false;
    }
    filterd_source_hash(&entry->source, hash);
    entry->read = settled;
    if (strcmp(hash, entry->hash) == 0 ||
        (settled && digest_stats(path, &(unsigned){0}) != settled))
        return true;
    memcpy(entry->hash, hash, sizeof hash);
    entry->model = filterd_model_from_source(&entry->source, path, NULL, error);
    return entry->model != NULL;
}

static bool check_name(const char *name, const char *file, filterd_error *error)
{
    if (strpbrk(name, ".*>"))
        return filterd_fail(error, 0, "%s: a model's name cannot hold '.', '*' or '>'; rename it",
                            file);
    return !strcmp(file + strlen(name), ".yaml") ||
           filterd_fail(error, 0, "%s: only NAME.yaml is a model; rename it to %s.yaml", file,
                        name);
}

static void scan_file(const char *directory, const char *file, bool now, scan_entry **entries)
{
    const char *suffix = strrchr(file, '.');
    if (!suffix || file[0] == '.' || !names_printable(file, strlen(file)) ||
        (strcasecmp(suffix, ".yaml") != 0 && strcasecmp(suffix, ".yml") != 0))
        return;
    char name[NAME_MAX + 1], path[PATH_MAX + NAME_MAX];
    snprintf(name, sizeof name, "%.*s", (int)(suffix - file), file);
    snprintf(path, sizeof path, "%s/%s.yaml", directory, name);
    struct stat proper;
    if (strcmp(suffix, ".yaml") != 0 && !lstat(path, &proper))
        return;

    scan_entry *entry = find_or_add(entries, name);
    entry->absent = 0;
    unsigned parts;
    uint64_t digest = digest_stats(path, &parts);
    entry->unchanged = digest == entry->seen ? entry->unchanged + 1 : 0;
    entry->seen = digest;
    uint64_t settled =
        entry->unchanged >= (entry->parts & ~parts ? SCAN_SETTLE_ABSENT : SCAN_SETTLE) ? digest : 0;
    if (!now && (!settled || digest == entry->read))
        return;
    entry->parts = parts;
    filterd_error error;
    if (!check_name(name, file, &error) || !load(entry, path, settled, &error)) {
        free(entry->error);
        entry->error = memory_strdup(error.message);
    }
    if (!entry->model) {
        filterd_source_free(&entry->source);
        entry->source = (filterd_source){0};
    }
}

bool scan_directory(const char *directory, bool now, scan_entry **entries, filterd_error *error)
{
    struct dirent **files;
    int count = scandir(directory, &files, NULL, alphasort);
    if (count < 0)
        return filterd_fail(error, 0, "cannot read the model directory %s: %s", directory,
                            strerror(errno));
    for (scan_entry *entry = *entries; entry; entry = entry->hh.next)
        entry->absent++;
    for (int i = 0; i < count; i++) {
        scan_file(directory, files[i]->d_name, now, entries);
        free(files[i]);
    }
    free(files);
    return true;
}
