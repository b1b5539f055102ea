#include "daemon/web/search.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>

#include "proto/rpc/names.h"

/* A copy without the spaces around it, or NULL if nothing else is there. */
static char *trimmed_argument(http_request *request, const char *key)
{
    const char *text = http_argument(request, key);
    while (text && isspace((unsigned char)*text))
        text++;
    if (!text || !*text)
        return NULL;
    char *copy = memory_strdup(text);
    for (size_t size = strlen(copy); isspace((unsigned char)copy[size - 1]);)
        copy[--size] = 0;
    return copy;
}

static bool read_health(const char *word, stream_search *out)
{
    out->worst = 0;
    out->best = word && *word ? CONDITION_SURPRISED : CONDITION_OK;
    if (!word || !*word || strcmp(word, "trouble") == 0)
        return true;
    while (out->worst < CONDITIONS && strcmp(word, condition_names[out->worst]) != 0)
        out->worst++;
    out->best = out->worst;
    return out->worst < CONDITIONS;
}

bool search_read(http_request *request, stream_search *out)
{
    if (!read_health(http_argument(request, "health"), out)) {
        http_fail(request, 0, RPC_BAD_PARAMS,
                  "health must be trouble, or a stream's health such as ok, quiet or gated");
        return false;
    }
    out->model = trimmed_argument(request, "model");
    out->alarm = trimmed_argument(request, "alarm");
    const char *text = out->text = trimmed_argument(request, "search");
    if (!text || !strpbrk(text, "*>"))
        out->form = SEARCH_PART;
    else
        out->form =
            names_check_pattern(text, strlen(text), NULL) ? SEARCH_PATTERN : SEARCH_WILDCARDS;
    return true;
}

void search_free(stream_search *self)
{
    free(self->text);
    free(self->model);
    free(self->alarm);
}

static bool has_text(const stream_search *self, const char *name)
{
    switch (self->form) {
    case SEARCH_PATTERN:
        return names_match(self->text, name);
    case SEARCH_WILDCARDS:
        return fnmatch(self->text, name, FNM_CASEFOLD | FNM_NOESCAPE) == 0;
    default:
        return strcasestr(name, self->text) != NULL;
    }
}

/* People look for the tag that they sent, which the name may hold percent-escaped. */
static bool name_has_text(const stream_search *self, const char *name)
{
    if (has_text(self, name))
        return true;
    if (!strchr(name, '%'))
        return false;
    char plain[JOURNAL_MAX_NAME + 1];
    snprintf(plain, sizeof plain, "%s", name);
    MHD_http_unescape(plain);
    return has_text(self, plain);
}

bool search_matches(const stream_search *self, const hub_stream *stream, int64_t now)
{
    if (self->model && strcmp(self->model, stream->model->name) != 0)
        return false;
    if (self->worst > 0 || self->best < CONDITION_OK) {
        condition health = condition_of(stream, now);
        if (health < self->worst || health > self->best)
            return false;
    }
    bool found = !self->text || name_has_text(self, stream->named.name), alarmed = !self->alarm;
    const char *alarms[FILTERD_MAX_ALARMS + 1];
    for (size_t i = found && alarmed ? 0 : hub_alarm_names(stream, alarms); i-- > 0;) {
        found = found || (self->form != SEARCH_PATTERN && has_text(self, alarms[i]));
        alarmed = alarmed || strcmp(self->alarm, "*") == 0 || strcmp(self->alarm, alarms[i]) == 0;
    }
    return found && alarmed;
}
