#include "daemon/base/tokens.h"

#include <gnutls/crypto.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>

#include "core/base/memory.h"
#include "daemon/base/log.h"
#include "proto/text/file.h"

#define MAX_FILE (1 << 20)
#define MIN_TOKEN 8 /* bytes */
#define MAX_TOKEN 1024
#define DIGEST_SIZE 32
#define BLANKS " \t"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* Digests have one length, so comparing them tells nothing of a token's. */
typedef struct {
    uint8_t digest[DIGEST_SIZE];
    access_level access;
} entry;

struct tokens {
    entry *entries;
    size_t count;
};

static void digest(const char *token, size_t size, uint8_t out[DIGEST_SIZE])
{
    if (gnutls_hash_fast(GNUTLS_DIG_SHA256, size ? token : "", size, out))
        abort();
}

/* No message quotes the line: it may hold a secret. */
static bool read_line(tokens *set, char *text, int line, filterd_error *error)
{
    char *rest;
    const char *role = strtok_r(text, BLANKS ":", &rest);
    if (!role || role[0] == '#')
        return true;
    const char *token = strtok_r(NULL, BLANKS, &rest);
    const char *more = token ? strtok_r(NULL, BLANKS, &rest) : NULL;
    bool writes = !strcasecmp(role, "write");
    if (!token || (more && more[0] != '#') || (!writes && strcasecmp(role, "read") != 0))
        return filterd_fail(error, line, "expected `write TOKEN` or `read TOKEN`");
    if (strlen(token) < MIN_TOKEN || strlen(token) > MAX_TOKEN)
        return filterd_fail(error, line,
                            "a token has %d to %d characters; `openssl rand -hex 24` makes one",
                            MIN_TOKEN, MAX_TOKEN);
    set->entries = memory_resize(set->entries, set->count + 1, sizeof *set->entries);
    entry *added = &set->entries[set->count++];
    digest(token, strlen(token), added->digest);
    added->access = writes ? ACCESS_WRITE : ACCESS_READ;
    return true;
}

static bool read_lines(tokens *set, char *text, filterd_error *error)
{
    if (!strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
        text += strlen(BYTE_ORDER_MARK);
    for (int line = 1; *text; line++) {
        char *end = text + strcspn(text, "\r\n");
        char *next = end + (*end != '\0') + (end[0] == '\r' && end[1] == '\n');
        *end = '\0';
        if (!read_line(set, text, line, error))
            return false;
        text = next;
    }
    return set->count ||
           filterd_fail(error, 0, "it has no token; expected lines `write TOKEN` or `read TOKEN`");
}

tokens *tokens_load(const char *path, filterd_error *error)
{
    filterd_bytes text = {0};
    if (!filterd_file_read(path, MAX_FILE, &text, error))
        return NULL;
    tokens *set = memory_new(1, sizeof *set);
    bool read = read_lines(set, (char *)text.data, error);
    gnutls_memset(text.data, 0, text.size);
    filterd_bytes_free(&text);
    if (!read) {
        filterd_error_locate(error, path);
        tokens_free(set);
        return NULL;
    }
    struct stat status;
    if (!stat(path, &status) && status.st_mode & S_IROTH)
        log_warning("%s: every user can read these tokens; chmod o-r it", path);
    return set;
}

void tokens_free(tokens *set)
{
    if (set)
        free(set->entries);
    free(set);
}

access_level tokens_check(const tokens *set, const char *token, size_t size)
{
    if (!set)
        return ACCESS_WRITE;
    uint8_t given[DIGEST_SIZE];
    digest(token, size, given);
    unsigned levels = 0;
    for (size_t i = 0; i < set->count; i++)
        levels |=
            set->entries[i].access * !gnutls_memcmp(given, set->entries[i].digest, DIGEST_SIZE);
    return levels & ACCESS_WRITE ? ACCESS_WRITE : (access_level)levels;
}
