#include "linear/svm/column_copy.h"

enum { MOST_PARTS = 8 };

typedef struct {
    const problem *p;
    const column_copy *copy;
    const int32_t *places;
    int64_t *ends; /* by part and column of the copy */
} part_job;

static int64_t first_row_of(const part_job *job, int64_t part)
{
    return part * job->p->d->X.rows / job->copy->parts;
}

static void measure_part(void *argument, int64_t part, int worker)
{
    const part_job *job = argument;
    const design *d = job->p->d;
    int32_t *lengths = job->copy->lengths + part * d->size;
    int32_t *columns = job->copy->row_columns + part * d->longest;
    double *values = job->copy->row_values + part * d->longest;
    for (int64_t row = first_row_of(job, part), end = first_row_of(job, part + 1); row < end;
         row++) {
        if (row % MOST_BLOCK == 0 && svmc_pool_poll(d->threads))
            return;
        int64_t count = loops_of(d)->entries(d, row, NULL, columns, values);
        for (int64_t entry = 0; entry < count; entry++)
            lengths[columns[entry]]++;
    }
}

bool svmc_measure_columns(problem *p, column_copy *copy)
{
    const design *d = p->d;
    if (copy->lengths)
        return true;
    /* The parts' counts must be few beside the entries. */
    double affordable = 1 + d->length * (double)d->X.rows / (16 * (double)d->size);
    int64_t parts = copy->parts =
        (int64_t)MIN(affordable, MIN(svmc_pool_width(d->threads), MOST_PARTS));
    if (!(RESERVE(&p->memory, copy->row_columns, parts * d->longest) &&
          RESERVE(&p->memory, copy->row_values, parts * d->longest) &&
          RESERVE_ZEROS(&p->memory, copy->lengths, parts * d->size)))
        return false;
    svmc_pool_run(d->threads, measure_part, &(part_job){p, copy}, parts,
                  2 * row_cycles(d) * (double)d->X.rows);
    for (int64_t at = d->size; at < parts * d->size; at++)
        copy->lengths[at] += copy->lengths[at - d->size];
    return !pool_failed(d->threads);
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
        total += column_length(copy, p->d, copy->columns[at]);
        added += before[at] < 0 ? column_length(copy, p->d, copy->columns[at]) : 0;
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
        copy->used += stays ? 0 : column_length(copy, p->d, copy->columns[at]);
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

/* Appends a part's curved rows, or those not `was_there`, to the columns that have a place. */
static void append_rows(const part_job *job, int64_t part, const int32_t *was_there, int64_t *ends)
{
    const column_copy *copy = job->copy;
    const design *d = job->p->d;
    const active_rows *a = &job->p->active;
    int32_t *columns = copy->row_columns + part * d->longest;
    double *values = copy->row_values + part * d->longest;
    int64_t first = first_row_of(job, part), end = first_row_of(job, part + 1);
    for (int32_t at = 0, position = -1; at < a->count && a->rows[at] < end; at++) {
        position += a->curved[at];
        if (a->rows[at] < first)
            continue;
        if (at % MOST_BLOCK == 0 && svmc_pool_poll(d->threads))
            return;
        if (!a->curved[at] || (was_there && was_there[position] >= 0))
            continue;
        int64_t count = loops_of(d)->entries(d, a->rows[at], job->places, columns, values);
        double root = sqrt(copy->slope * fabs(a->cost[at]));
        for (int64_t entry = 0; entry < count; entry++) {
            int64_t place = ends[columns[entry]]++;
            copy->positions[place] = position;
            copy->values[place] = root * values[entry];
        }
    }
}

/* Where a part begins to write in a column that is empty. */
static int64_t start_of(const part_job *job, int64_t part, int64_t at)
{
    return job->copy->starts[at] + length_in(job->copy, job->p->d, part, job->copy->columns[at]);
}

static void fill_part(void *argument, int64_t part, int worker)
{
    const part_job *job = argument;
    int64_t *ends = job->ends + part * job->copy->column_count;
    for (int64_t at = 0; at < job->copy->column_count; at++)
        ends[at] = start_of(job, part, at);
    append_rows(job, part, NULL, ends);
}

/* Fills the columns that have a place, which are empty, and closes the gaps between the parts. */
static void fill_columns(problem *p, const column_copy *copy, const int32_t *places)
{
    part_job job = {p, copy, places};
    if (!RESERVE(&p->memory, job.ends, copy->parts * copy->column_count))
        return;
    svmc_pool_run(p->d->threads, fill_part, &job, copy->parts,
                  2 * row_cycles(p->d) * (double)copy->row_count);
    for (int64_t at = 0; at < copy->column_count && !pool_failed(p->d->threads); at++)
        for (int64_t part = 0; part < copy->parts; part++) {
            int64_t from = start_of(&job, part, at), to = copy->ends[at];
            size_t count = (size_t)(job.ends[part * copy->column_count + at] - from);
            memmove(copy->positions + to, copy->positions + from, count * sizeof(int32_t));
            memmove(copy->values + to, copy->values + from, count * sizeof(double));
            copy->ends[at] += (int64_t)count;
        }
    svmc_scope_free(&p->memory, job.ends);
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
        for (int64_t part = 0; part < copy->parts; part++)
            append_rows(&(part_job){p, copy, places}, part, row_places, copy->ends);
    }
    if (place_some(p, copy, before, true, places))
        fill_columns(p, copy, places);
    void *spent[] = {last.columns, last.rows, last.starts, last.ends, before, row_places};
    for (size_t at = 0; at < sizeof spent / sizeof *spent; at++)
        svmc_scope_free(memory, spent[at]);
    return pool_survives(p->d->threads, memory);
}
