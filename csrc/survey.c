/* One vector pass over the active rows that finds the violation and the candidates to move. */
#include <math.h>

#include "solver.h"

enum { MAX_DEPTH = 256, TASK_POSITIONS = 2048 };

typedef struct {
    solver *s;
    int64_t task_positions, end;
} survey_job;

static void rank_positions(void *argument, int64_t task, int worker)
{
    (void)worker;
    const survey_job *job = argument;
    solver *s = job->s;
    int64_t from = task * job->task_positions, to = MIN(from + job->task_positions, job->end);
    for (int group = 0; group < s->groups; group++)
        s->scan->rank(s->gradient, s->offset[group][UP], s->offset[group][DOWN], from, to,
                      s->bucket_depth, s->ranks[group].ends);
}

void survey(solver *s)
{
    /* With several buckets for each place in the working set, few good candidates share one. */
    int64_t depth = (int64_t)((double)s->active / (2 * s->set.wanted));
    s->bucket_depth = (int)MAX(1, MIN(depth, MAX_DEPTH));
    int64_t bucket_span = s->bucket_depth * s->scan->lanes;
    survey_job job = {s, round_up(TASK_POSITIONS, bucket_span),
                      round_up(s->active, s->scan->lanes)};
    s->bucket_count = divide_up(job.end, bucket_span) * s->scan->lanes;
    pool_run(s->threads, rank_positions, &job, divide_up(job.end, job.task_positions),
             (double)s->active);
    s->work += (double)s->active;

    s->violation = 0;
    for (int group = 0; group < s->groups && !pool_failed(s->threads); group++) {
        ranking *ranks = &s->ranks[group];
        for (int end = 0; end < 2; end++)
            s->scan->extremes(ranks->ends[end].best, s->bucket_count, &(double){0},
                              &ranks->best[end]);
        double top = ranks->best[UP], bottom = -ranks->best[DOWN];
        if (isfinite(top) || isfinite(bottom))
            ranks->level = !isfinite(top) ? bottom : !isfinite(bottom) ? top : top / 2 + bottom / 2;
        s->violation = fmax(s->violation, top - bottom);
    }
}

/* As in LIBSVM, the mean gradient of the free variables, where there are any. */
void find_levels(solver *s)
{
    double sums[2] = {0}, counts[2] = {0};
    for (int64_t position = 0; position < s->active; position++)
        for (int side = 0; side < 2; side++)
            if (is_free(s, s->id[position], side)) {
                sums[group_of(s, side)] += s->gradient[position] + side_offset(s, side);
                counts[group_of(s, side)]++;
            }
    for (int group = 0; group < s->groups; group++)
        if (counts[group] > 0)
            s->ranks[group].level = sums[group] / counts[group];
}
