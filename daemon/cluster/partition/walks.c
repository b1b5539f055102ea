#include "daemon/cluster/partition/walks.h"

#include <utlist.h>

#include "daemon/query/methods.h"
#include "proto/rpc/names.h"

#define SURVEY_STRIDE 16 /* streams between two looks at the clock */

struct partition_walk {
    sessions *of;
    void *answer; /* the reporter's, which for a survey only holds checkpoints back */
    query_job listing;
    hub_walk survey;
    uint64_t session;
    struct partition_walk *prev, *next;
    char pattern[];
};

void walks_add_listing(partition_walk **all, sessions *of, msgpack_object_array params,
                       void *answer)
{
    partition_walk *added = memory_new(1, sizeof *added);
    *added = (partition_walk){.of = of, .answer = answer};
    rpc_code code = query_streams(of->hub, params, &added->listing);
    if (code) {
        reporter_answer(answer, code, added->listing.error.message, NULL);
        free(added);
    } else {
        DL_APPEND(*all, added);
    }
}

void walks_add_survey(partition_walk **all, sessions *of, uint64_t to, const char *pattern)
{
    size_t size = strlen(pattern);
    if (!names_check_pattern(pattern, size, NULL))
        return;
    partition_walk *added = memory_new(1, sizeof *added + size + 1);
    added->of = of;
    added->answer = reporter_expect_answer(of->reporter, to, of->partition, 0);
    added->session = to;
    memcpy(added->pattern, pattern, size);
    hub_walk_begin(of->hub, &added->survey);
    DL_APPEND(*all, added);
}

static bool step_survey(partition_walk *self, int64_t deadline)
{
    session *to = sessions_find(self->of, self->session);
    const hub_stream *stream = NULL;
    for (size_t count = 1; to && (stream = hub_walk_next(&self->survey)); count++) {
        if (stream->model->serving && names_match(self->pattern, stream->named.name))
            session_add_status(to, stream);
        if (count % SURVEY_STRIDE == 0 && clock_steady() > deadline)
            break;
    }
    sessions_report(self->of, NULL, 0);
    return !stream;
}

static void drop(partition_walk **all, partition_walk *gone)
{
    DL_DELETE(*all, gone);
    stream_walk_end(&gone->survey.streams);
    filterd_bytes_free(&gone->listing.result);
    free(gone);
}

bool walks_step(partition_walk **all, bool owed, int64_t deadline)
{
    partition_walk *next = *all;
    while (next && !owed && !next->listing.step &&
           reporter_backlog(next->of->reporter) > REPORTER_ROOM / 8)
        next = next->next;
    if (!next)
        return false;
    query_job *job = &next->listing;
    if (job->step ? job->step(job, deadline) : step_survey(next, deadline)) {
        reporter_answer(next->answer, RPC_OK, NULL, job->step ? &job->result : NULL);
        drop(all, next);
    } else {
        DL_DELETE(*all, next);
        DL_APPEND(*all, next);
    }
    return true;
}

void walks_abandon(partition_walk *all)
{
    for (; all; all = all->next)
        reporter_answer(all->answer, RPC_OK, NULL, NULL);
}

void walks_free(partition_walk **all)
{
    for (; *all; drop(all, *all))
        if ((*all)->listing.step) /* which frees its state as it ends */
            (*all)->listing.step(&(*all)->listing, INT64_MAX);
}
