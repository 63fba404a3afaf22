#include <math.h>
#include <string.h>

#include "solver.h"

static void bar(solver *s, int64_t position)
{
    for (int group = 0; group < s->groups; group++) {
        s->offset[group][UP][position] = -INFINITY;
        s->offset[group][DOWN][position] = INFINITY;
    }
}

void set_offsets(solver *s, int64_t position)
{
    int32_t id = s->id[position];
    bar(s, position);
    for (int side = 0; side < 2; side++) {
        if (!has_side(s, id, side))
            continue;
        double *up = &s->offset[group_of(s, side)][UP][position];
        double *down = &s->offset[group_of(s, side)][DOWN][position];
        if (s->value[side][id] < upper_bound(s, id, side))
            *up = MAX(*up, side_offset(s, side));
        if (s->value[side][id] > lower_bound(s, id, side))
            *down = MIN(*down, side_offset(s, side));
    }
}

void activate(solver *s, int64_t count)
{
    s->active = count;
    for (int64_t position = 0; position < count; position++)
        set_offsets(s, position);
    for (int64_t position = count; position % TILE; position++)
        bar(s, position);
    for (int64_t position = 0; is_textbook(s) && position < count; position++)
        s->set.diagonal[position] =
            frame_diagonal(s->points->frame, s->points->norms[s->row[position]]);
}

void note_move(solver *s, int64_t id, double change)
{
    double size = fabs(change) * magnitude_of(s, id);
    s->moved += fabs(change) * error_scale(s->points, s->data_row[id]);
    s->moved_squares += size * size;
}

void add_term(const solver *s, terms *t, int32_t id, double weight)
{
    t->rows[t->count] = s->data_row[id];
    t->weights[t->count++] = weight;
}

static const terms *support_terms(solver *s)
{
    terms *t = &s->scratch_terms;
    t->count = 0;
    for (int32_t id = 0; id < s->count; id++)
        if (summed_coefficient(s, id) != 0)
            add_term(s, t, id, -summed_coefficient(s, id));
    return t;
}

const double *negated_weights(solver *s)
{
    double *negated = gram_direction(&s->kernel, support_terms(s));
    if (negated && s->base_weights)
        s->scan->add_scaled(negated, -1, s->base_weights, s->points->frame->features);
    return negated;
}

void forget_base(solver *s)
{
    scope_free(&s->memory, s->base_weights);
    s->base_weights = NULL;
}

bool fresh_gradient(solver *s, bool single, const int32_t *ids, int64_t count, double deadline)
{
    const terms *t = support_terms(s);
    for (int64_t at = 0; at < count; at++) {
        s->scratch_rows[at] = s->data_row[ids[at]];
        s->scratch_values[at] = s->linear[ids[at]];
    }
    const int32_t *rows = ids == s->id && count == s->active ? s->row : s->scratch_rows;
    if (s->base_weights) {
        const double *negated = negated_weights(s);
        if (negated)
            gram_project(&s->kernel, negated, rows, count, s->scratch_values);
        return true;
    }
    s->work += (double)t->count * (double)count *
               (gram_is_linear(&s->kernel) ? 0 : frame_cost(s->points->frame, single));
    return gram_sum(&s->kernel, single, t, rows, count, deadline, s->scratch_values);
}

bool restart(solver *s, bool single)
{
    forget_departures(s);
    activate(s, s->count);
    gram_set_columns(&s->kernel, single, s->row, s->count);
    if (!fresh_gradient(s, single, s->id, s->count, s->deadline))
        return false;
    memcpy(s->gradient, s->scratch_values, (size_t)s->count * sizeof *s->gradient);
    memset(s->doubt, 0, (size_t)s->count * sizeof *s->doubt);
    s->moved = s->moved_squares = 0;
    for (int64_t id = 0; id < s->count; id++)
        if (summed_coefficient(s, id) != 0)
            note_move(s, id, summed_coefficient(s, id));
    s->objective = current_objective(s);
    return true;
}

double current_objective(const solver *s)
{
    double sum = 0;
    for (int64_t id = 0; id < s->count; id++) {
        double b = coefficient(s, id);
        sum += s->epsilon * fabs(b) - 0.5 * b * (s->linear[id] + s->gradient[s->position[id]]);
    }
    return sum;
}
