#include "linear/svm/column_copy.h"

bool svmc_measure_columns(problem *p, column_copy *copy)
{
    const design *d = p->d;
    if (copy->lengths)
        return true;
    if (!(RESERVE(&p->memory, copy->row_columns, d->longest) &&
          RESERVE(&p->memory, copy->row_values, d->longest) &&
          RESERVE_ZEROS(&p->memory, copy->lengths, d->size)))
        return false;
    for (int64_t row = 0; row < d->X.rows; row++) {
        if (row % MOST_BLOCK == 0 && svmc_pool_poll(d->threads))
            return false;
        int64_t count = loops_of(d)->entries(d, row, NULL, copy->row_columns, copy->row_values);
        for (int64_t entry = 0; entry < count; entry++)
            copy->lengths[copy->row_columns[entry]]++;
    }
    return true;
}

void svmc_drop_columns(problem *p, column_copy *copy)
{
    svmc_scope_free(&p->memory, copy->positions);
    svmc_scope_free(&p->memory, copy->values);
    copy->positions = NULL;
    copy->values = NULL;
    copy->slope = 0;
}

/* For each of the `numbers`, its place among the `others` or -1. Both rise. */
static void find_places(const int32_t *numbers, int64_t count, const int32_t *others,
                        int64_t other_count, int32_t *places)
{
    for (int32_t at = 0, other = 0; at < count; at++) {
        while (other < other_count && others[other] < numbers[at])
            other++;
        places[at] = other < other_count && others[other] == numbers[at] ? other : -1;
    }
}

/* Columns that stay keep their entries where they are, and new ones go after all the others. If
 * there is no room for that, all are new. `before` has each column's last place. */
static bool place_columns(problem *p, column_copy *copy, const column_copy *last, int32_t *before)
{
    int64_t total = 0, added = 0;
    find_places(copy->columns, copy->column_count, last->columns, last->column_count, before);
    for (int64_t at = 0; at < copy->column_count; at++) {
        total += copy->lengths[copy->columns[at]];
        added += before[at] < 0 ? copy->lengths[copy->columns[at]] : 0;
    }
    if (copy->slope != last->slope || copy->used + added > copy->room) {
        double most = MIN(p->fit->spare_bytes / ENTRY_BYTES, p->d->length * (double)p->d->X.rows);
        memset(before, -1, (size_t)copy->column_count * sizeof *before);
        copy->used = 0;
        copy->room = MAX(total, (int64_t)most);
        if (!(RESERVE(&p->memory, copy->positions, copy->room) &&
              RESERVE(&p->memory, copy->values, copy->room)))
            return false;
    }
    for (int64_t at = 0; at < copy->column_count; at++) {
        bool stays = before[at] >= 0;
        copy->starts[at] = stays ? last->starts[before[at]] : copy->used;
        copy->ends[at] = stays ? last->ends[before[at]] : copy->used;
        copy->used += stays ? 0 : copy->lengths[copy->columns[at]];
    }
    return true;
}

typedef struct {
    const column_copy *copy;
    const int32_t *positions; /* by last position: the new one, or -1 */
} renumbering;

static void renumber_block(void *argument, int64_t first, int count, totals *sums, double *unused)
{
    const renumbering *job = argument;
    const column_copy *copy = job->copy;
    for (int64_t column = first; column < first + count; column++) {
        int64_t kept = copy->starts[column];
        for (int64_t at = kept, end = copy->ends[column]; at < end; at++) {
            int32_t position = job->positions[copy->positions[at]];
            copy->positions[kept] = position;
            copy->values[kept] = copy->values[at];
            kept += position >= 0;
        }
        copy->ends[column] = kept;
    }
}

/* Appends the curved rows to the columns that have a place: all, or those not `was_there`. */
static void append_rows(problem *p, const column_copy *copy, const int32_t *places,
                        const int32_t *was_there)
{
    const active_rows *a = &p->active;
    for (int32_t at = 0, position = -1; at < a->count; at++) {
        if (at % MOST_BLOCK == 0 && svmc_pool_poll(p->d->threads))
            return;
        position += a->curved[at];
        if (!a->curved[at] || (was_there && was_there[position] >= 0))
            continue;
        int64_t count =
            loops_of(p->d)->entries(p->d, a->rows[at], places, copy->row_columns, copy->row_values);
        double root = sqrt(copy->slope * fabs(a->cost[at]));
        for (int64_t entry = 0; entry < count; entry++) {
            int64_t end = copy->ends[copy->row_columns[entry]]++;
            copy->positions[end] = position;
            copy->values[end] = root * copy->row_values[entry];
        }
    }
}

/* Gives a place to the new columns alone, or to the others alone. False if there are none. */
static bool place_some(const problem *p, const column_copy *copy, const int32_t *before,
                       bool new_ones, int32_t *places)
{
    bool found = false;
    memset(places, -1, (size_t)p->d->size * sizeof *places);
    for (int32_t at = 0; at < copy->column_count; at++)
        if ((before[at] < 0) == new_ones) {
            places[copy->columns[at]] = at;
            found = true;
        }
    return found;
}

bool svmc_copy_columns(problem *p, column_copy *copy, const int32_t *columns, int64_t count,
                       int32_t *places)
{
    const active_rows *a = &p->active;
    scope *memory = &p->memory;
    const column_copy last = *copy;
    int32_t *before = NULL, *row_places = NULL;
    copy->columns = copy->rows = NULL;
    copy->starts = copy->ends = NULL;
    if (!(RESERVE(memory, copy->columns, count) && RESERVE(memory, copy->starts, count) &&
          RESERVE(memory, copy->ends, count) && RESERVE(memory, before, count) &&
          RESERVE(memory, copy->rows, a->count) &&
          RESERVE(memory, row_places, MAX(a->count, last.row_count))))
        return false;
    memcpy(copy->columns, columns, (size_t)count * sizeof *columns);
    copy->column_count = count;
    copy->slope = p->shape.slope;
    copy->row_count = 0;
    for (int64_t at = 0; at < a->count; at++) {
        copy->rows[copy->row_count] = a->rows[at];
        copy->row_count += a->curved[at];
    }
    if (!place_columns(p, copy, &last, before))
        return false;
    if (place_some(p, copy, before, false, places)) {
        find_places(last.rows, last.row_count, copy->rows, copy->row_count, row_places);
        svmc_run_pass(p->d->threads, NULL,
                      (row_pass){renumber_block, &(renumbering){copy, row_places}, count,
                                 10 + 2 * (double)copy->used / (double)count});
        find_places(copy->rows, copy->row_count, last.rows, last.row_count, row_places);
        append_rows(p, copy, places, row_places);
    }
    if (place_some(p, copy, before, true, places))
        append_rows(p, copy, places, NULL);
    void *spent[] = {last.columns, last.rows, last.starts, last.ends, before, row_places};
    for (size_t at = 0; at < sizeof spent / sizeof *spent; at++)
        svmc_scope_free(memory, spent[at]);
    return !pool_failed(p->d->threads);
}
