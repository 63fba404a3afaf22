/* The solver's arrays, which last from one problem to the next. */
#include "solver.h"

static bool reserve_terms(scope *memory, terms *t, int64_t count, bool cached)
{
    return RESERVE(memory, t->rows, count) && RESERVE(memory, t->weights, count) &&
           (!cached || (RESERVE(memory, t->keys, count) && RESERVE(memory, t->recurs, count)));
}

static bool reserve_working_set(solver *s, int64_t padded)
{
    scope *m = &s->memory;
    working_set *set = &s->set;
    block *b = &set->problem;
    int64_t size = MIN(2 * padded, MAX_WORKING_SET) + 16;
    b->work = scope_reserve(m, b->work, 6 * (size + TILE), sizeof(double));
    return RESERVE(m, set->variables, size) && RESERVE(m, set->next, size) &&
           RESERVE(m, set->positions, size) && reserve_terms(m, &set->rows, size, true) &&
           RESERVE(m, b->gradient, size) && RESERVE(m, b->coefficients, size) &&
           RESERVE(m, b->lower, size) && RESERVE(m, b->upper, size) && RESERVE(m, b->group, size) &&
           RESERVE(m, set->chosen, padded) &&
           RESERVE(m, set->diagonal, is_textbook(s) ? padded : 0);
}

bool solver_reserve(solver *s, int64_t count)
{
    scope *m = &s->memory;
    int64_t n = round_up(count + 1, TILE);
    /* Deep buckets keep their number to a few for each place in the largest working set. */
    int64_t bucket_room = MIN(n, MAX(16 * MAX_WORKING_SET, n / 128));
    for (int group = 0; group < s->groups; group++)
        for (int end = 0; end < 2; end++)
            (void)(RESERVE(m, s->offset[group][end], n) &&
                   RESERVE(m, s->ranks[group].ends[end].best, bucket_room) &&
                   RESERVE(m, s->ranks[group].ends[end].where, bucket_room));
    (void)(RESERVE(m, s->data_row, n) && RESERVE(m, s->sides, n) && RESERVE(m, s->bound, n) &&
           RESERVE(m, s->linear, n) && RESERVE(m, s->value[0], n) && RESERVE(m, s->value[1], n) &&
           RESERVE(m, s->id, n) && RESERVE(m, s->row, n) && RESERVE(m, s->position, n) &&
           RESERVE(m, s->gradient, n) && RESERVE(m, s->settled, n) && RESERVE(m, s->doubt, n) &&
           RESERVE(m, s->scratch_ids, n) && RESERVE(m, s->scratch_rows, n + 256) &&
           RESERVE(m, s->scratch_values, n + 256) && RESERVE(m, s->scratch_flags, n) &&
           reserve_terms(m, &s->scratch_terms, n, false) && reserve_working_set(s, n));
    return solver_healthy(s);
}

void solver_release(solver *s)
{
    gram_close(&s->kernel);
    scope_release(&s->memory);
}
