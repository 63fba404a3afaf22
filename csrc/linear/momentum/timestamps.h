/* A segment for one learner, on any rows and at any step size. Part of momentum_loops.c.
 *
 * Each weight carries the number of the step that last touched it, and the lazy update since then
 * is read from a table. Dense rows touch every weight, so they share one timestamp. */

/* A weight as it stood after step `timestamp` of the segment, and the sum of its values until then.
 */
typedef struct {
    pair state;
    double sum;
    int64_t timestamp;
} cell;

INLINE cell *cells_of(const segment *part) { return (cell *)(void *)part->scratch; }

/* The cells as three arrays, which is how dense rows use them. */
typedef struct {
    double *weight, *velocity, *sum;
} planes;

INLINE planes planes_of(const segment *part, int64_t columns)
{
    double *start = part->scratch;
    int64_t stride = round_up(columns, STRIPE);
    return (planes){start, start + stride, start + 2 * stride};
}

/* The cell after step `now`, the last of which adds `push`. */
INLINE cell advanced(const lazy_update *updates_by_lag, cell old, int64_t now, pair push)
{
    const lazy_update *map = &updates_by_lag[now - old.timestamp];
    return (cell){
        .state = map->from_weight * old.state[0] + map->from_velocity * old.state[1] + push,
        .sum = old.sum + (total_of(map->summed * old.state) + push[0]),
        .timestamp = now,
    };
}

INLINE pair sparse_term(storage form, const segment *part, row_view x, int64_t at, int64_t now)
{
    const cell *one = cells_of(part) + x.indices[at];
    return part->readings[now - one->timestamp] * one->state * value_at(form, x, at);
}

INLINE double sparse_score(storage form, const segment *part, row_view x, int64_t now)
{
    pair even = {0}, odd = {0};
    int64_t at = 0;
    for (; at + 2 <= x.length; at += 2) {
        even += sparse_term(form, part, x, at, now);
        odd += sparse_term(form, part, x, at + 1, now);
    }
    if (at < x.length)
        even += sparse_term(form, part, x, at, now);
    return total_of(even + odd);
}

INLINE double dense_score(storage form, planes all, row_view x, pair reading)
{
    double total;
    STRIPED_SUM(total, x.length, at,
                values_at(form, x, at) *
                    (reading[0] * load(all.weight + at) + reading[1] * load(all.velocity + at)),
                value_at(form, x, at) *
                    (reading[0] * all.weight[at] + reading[1] * all.velocity[at]));
    return total;
}

INLINE void dense_update(storage form, planes all, const double *scales, row_view x,
                         const lazy_update *updates_by_lag, int64_t lag, pair push)
{
    const lazy_update map = updates_by_lag[lag];
    int64_t at = 0;
    for (; at + LANES <= x.length; at += LANES) {
        vec weight = load(all.weight + at), velocity = load(all.velocity + at);
        vec values = scaled_values_at(form, scales, x, at), moved = push[0] * values;
        store(all.weight + at,
              map.from_weight[0] * weight + map.from_velocity[0] * velocity + moved);
        store(all.velocity + at,
              map.from_weight[1] * weight + map.from_velocity[1] * velocity + push[1] * values);
        store(all.sum + at,
              load(all.sum + at) + (map.summed[0] * weight + map.summed[1] * velocity + moved));
    }
    for (; at < x.length; at++) {
        cell one = {{all.weight[at], all.velocity[at]}, all.sum[at], 0};
        one = advanced(updates_by_lag, one, lag, push * scaled_value_at(form, scales, x, at));
        all.weight[at] = one.state[0], all.velocity[at] = one.state[1], all.sum[at] = one.sum;
    }
}

INLINE void open_cells(storage form, int64_t columns, const segment *part,
                       const svmc_learner *learner)
{
    planes all = planes_of(part, columns);
    for (int64_t column = 0; column < columns; column++) {
        pair state = state_of(learner, column);
        if (form.sparse)
            cells_of(part)[column] = (cell){.state = state};
        else
            all.weight[column] = state[0], all.velocity[column] = state[1], all.sum[column] = 0;
    }
}

INLINE summed_weight caught_up(const segment *part, cell old)
{
    cell last = advanced(part->updates_by_lag, old, part->length, (pair){0});
    return (summed_weight){last.state, last.sum};
}

INLINE void close_cells(storage form, const svmc_linear_problem *problem, const segment *part,
                        runner *self, cell shift, cell center_product)
{
    planes all = planes_of(part, problem->X.columns);
    summed_weight final_shift = caught_up(part, shift);
    for (int64_t column = 0; column < problem->X.columns; column++) {
        cell one = form.sparse ? cells_of(part)[column]
                               : (cell){{all.weight[column], all.velocity[column]},
                                        all.sum[column],
                                        shift.timestamp};
        store_column(self, problem, column, part, caught_up(part, one), final_shift);
    }
    finish_runner(self, problem, part, caught_up(part, center_product));
}

INLINE void timestamped_steps(storage form, pool *threads, const svmc_linear_problem *problem,
                              const svmc_descent *descent, const segment *part, const member *one)
{
    const planes all = planes_of(part, problem->X.columns);
    const double *scales = problem->preconditioner;
    const pair response = response_of(descent) * one->step;
    runner self = start_runner(problem, descent, part, one);
    cell shift = {0}, center_product = {.state = self.first_center_product};
    open_cells(form, problem->X.columns, part, one->learner);

    for (int64_t now = 0, visited = 0; now < part->length; now++) {
        prefetch_rows(form, problem, part, now);
        const svmc_example *example = &problem->examples[part->order[now]];
        row_view x = row_of(form, &problem->X, part->order[now]);
        if (form.sparse) { /* such rows come here when they are wide, and their cells far apart */
            row_view soon = row_of(form, &problem->X, part->order[now + 2]);
            for (int64_t at = 0; at < soon.length; at++)
                __builtin_prefetch(cells_of(part) + soon.indices[at]);
        }
        int64_t lag = now - shift.timestamp;
        pair reading = part->readings[lag];
        double slope,
            product =
                (form.sparse ? sparse_score(form, part, x, now)
                             : dense_score(form, all, x, reading)) -
                total_of(reading * (center_product.state + shift.state * example->along_center));
        if (step_intercept(&self, problem, descent, example, product, &slope)) {
            pair push = response * slope;
            if (form.sparse) {
                for (int64_t at = 0; at < x.length; at++) {
                    cell *touched = cells_of(part) + x.indices[at];
                    *touched = advanced(part->updates_by_lag, *touched, now + 1,
                                        push * scaled_value_at(form, scales, x, at));
                }
            } else {
                dense_update(form, all, scales, x, part->updates_by_lag, lag + 1, push);
            }
            shift = advanced(part->updates_by_lag, shift, now + 1, push);
            center_product = advanced(part->updates_by_lag, center_product, now + 1,
                                      push * (example->along_center - part->center_square));
        }
        if (stopped_after(threads, &visited, x))
            return;
    }
    close_cells(form, problem, part, &self, shift, center_product);
}
