/* Rows that rest at a bound leave the active set. Their gradient then stands still, and they come
 * back by one sweep of the coefficients that changed since they left. */
#include <math.h>
#include <string.h>

#include "solver.h"

enum { FEWEST_ROWS = 128 };
static const double LEAVING_SHARE = 0.22; /* fewer are not worth repacking for */
static const double READ_CYCLES = 0.1;    /* for a byte of a cached row */

static void settle(solver *s, int64_t end)
{
    for (int64_t position = 0; position < end; position++)
        s->settled[s->id[position]] = coefficient(s, s->id[position]);
}

/* Lists in the latest departure the active rows that have changed since it. */
static bool record_changes(solver *s)
{
    departure *latest = s->departures;
    int64_t count = 0;
    for (int64_t position = 0; position < s->active; position++) {
        int32_t id = s->scratch_ids[count] = s->id[position];
        count += coefficient(s, id) != s->settled[id];
    }
    if (!RESERVE(&s->memory, latest->changed, count) || !RESERVE(&s->memory, latest->before, count))
        return solver_healthy(s);
    latest->change_count = count;
    for (int64_t at = 0; at < count; at++) {
        latest->changed[at] = s->scratch_ids[at];
        latest->before[at] = s->settled[s->scratch_ids[at]];
    }
    return true;
}

/* A row may leave if it can pair with no other. Letting nearer rows go too was measured to cost
 * more steps than it saves columns. */
static int64_t mark_needed(solver *s, uint8_t *keep)
{
    int64_t kept = 0;
    memset(keep, 0, (size_t)s->active);
    for (int group = 0; group < s->groups; group++) {
        double top = s->ranks[group].best[UP], bottom = -s->ranks[group].best[DOWN];
        kept = s->scan->mark_needed(s->gradient, s->offset[group][UP], s->offset[group][DOWN],
                                    s->active, fmax(bottom, -0x1p1023), fmin(top, 0x1p1023), keep);
    }
    return kept;
}

static double free_rows(const solver *s)
{
    int64_t count = 0;
    for (int64_t position = 0; position < s->active; position++)
        count += is_free(s, s->id[position], POSITIVE) || is_free(s, s->id[position], NEGATIVE);
    return (double)count;
}

/* While the free variables' rows are all cached, a column costs only their reading to keep, and
 * their computing to bring back. So it stays until the first has cost as much as the second would.
 */
static bool pays_to_shrink(solver *s)
{
    if (!gram_caches(&s->kernel, true) || s->kernel.mode == COLLAPSED)
        return true;
    double rows = free_rows(s), width = s->kernel.loops->width;
    double room = s->settings->cache_bytes * (s->is_one_of_many ? 0.5 : 1);
    s->shrinkable_since = MIN(s->shrinkable_since, s->rows_swept);
    return 1.1 * rows * (double)s->active * width > room ||
           (double)(s->rows_swept - s->shrinkable_since) * READ_CYCLES * width >=
               rows * frame_cost(s->points->frame, s->kernel.single);
}

double restore_cost(const solver *s)
{
    return gram_is_linear(&s->kernel)
               ? 0
               : free_rows(s) * (double)s->count * frame_cost(s->points->frame, s->kernel.single);
}

bool shrink(solver *s)
{
    if (s->active < FEWEST_ROWS)
        return false;
    uint8_t *keep = s->scratch_flags;
    int64_t kept = mark_needed(s, keep), active = s->active;
    if (!kept || (double)kept > (1 - LEAVING_SHARE) * (double)active || !pays_to_shrink(s))
        return false;
    s->shrinkable_since = INT64_MAX;
    departure *leaving = NULL;
    if ((s->departures && !record_changes(s)) || !RESERVE(&s->memory, leaving, 1))
        return false;
    *leaving = (departure){.earlier = s->departures, .first = kept, .end = active};
    s->departures = leaving;

    int32_t *from = s->scratch_ids, *ids = s->scratch_rows;
    for (int64_t position = 0, next[2] = {kept, 0}; position < active; position++)
        from[next[keep[position]]++] = (int32_t)position;
    memcpy(ids, s->id, (size_t)active * sizeof *ids);
    memcpy(s->scratch_values, s->gradient, (size_t)active * sizeof *s->gradient);
    for (int64_t position = 0; position < active; position++) {
        int32_t id = s->id[position] = ids[from[position]];
        s->position[id] = (int32_t)position;
        s->row[position] = s->data_row[id];
        s->gradient[position] = s->scratch_values[from[position]];
    }
    settle(s, kept);
    activate(s, kept);
    gram_shrink(&s->kernel, from, kept, s->position);
    s->work += 30 * (double)active;
    return true;
}

bool restore(solver *s)
{
    if (!s->departures || !record_changes(s))
        return true;
    /* Going back in time, `settled` holds each changed coefficient as a departure last saw it. */
    uint8_t *listed = s->scratch_flags;
    int64_t changed = 0;
    memset(listed, 0, (size_t)s->count);
    for (const departure *d = s->departures; d; d = d->earlier) {
        for (int64_t at = 0; at < d->change_count; at++) {
            if (!listed[d->changed[at]])
                s->scratch_ids[changed++] = d->changed[at];
            listed[d->changed[at]] = 1;
            s->settled[d->changed[at]] = d->before[at];
        }
        terms *t = &s->scratch_terms;
        t->count = 0;
        for (int64_t at = 0; at < changed; at++) {
            int32_t id = s->scratch_ids[at];
            if (s->settled[id] != coefficient(s, id))
                add_term(s, t, id, s->settled[id] - coefficient(s, id));
        }
        if (!gram_sum(&s->kernel, s->kernel.single, t, s->row + d->first, d->end - d->first,
                      s->deadline, s->gradient + d->first))
            return false;
    }
    forget_departures(s);
    activate(s, s->count);
    gram_set_columns(&s->kernel, s->kernel.single, s->row, s->count);
    return true;
}

void forget_departures(solver *s)
{
    while (s->departures) {
        departure *d = s->departures;
        s->departures = d->earlier;
        scope_free(&s->memory, d->changed);
        scope_free(&s->memory, d->before);
        scope_free(&s->memory, d);
    }
}
