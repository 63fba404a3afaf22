/* loops.h states the contracts. */
#include "linear/svm/loops.h"
#include "simd/rows.h"

enum { LOOK_AHEAD = 4 };

INLINE row_view design_row(storage form, const design *d, int64_t row)
{
    row_view x = row_of(form, &d->X, row);
    if (form.sparse) {
        x.wide = d->wide;
        x.indices += d->wide * d->X.indptr[row];
    }
    return x;
}

INLINE int64_t column_at(storage form, row_view x, int64_t at)
{
    return form.sparse ? index_at(x, at) : at;
}

INLINE vec only(ivec mask, vec value) { return (vec)(mask & (ivec)value); }

enum { MOST_PRODUCTS = 2048, WINDOW = 24 };

/* For short sparse rows, `count` of them from `first`. Their lengths would cost a mispredicted
 * branch each, so all their products are taken in one loop, and each row sums a masked window of
 * those. `wide` is the design's, as a constant. */
INLINE void short_dots(storage form, int wide, const design *d, int64_t first, int count,
                       const double *weights, double intercept, double *restrict out)
{
    const int64_t *starts = d->X.indptr + first;
    row_view all = design_row(form, d, first);
    all.length = starts[count] - starts[0], all.wide = wide;
    _Alignas(64) double products[MOST_PRODUCTS + WINDOW];
    int64_t at = 0;
    for (; at + LANES <= all.length; at += LANES)
        store(products + at, values_at(form, all, at) * weights_at(form, all, at, weights, 1));
    for (; at < all.length; at++)
        products[at] = value_at(form, all, at) * weights[index_at(all, at)];
    for (int row = 0; row < count; row++) {
        const double *window = products + (starts[row] - starts[0]);
        int64_t left = starts[row + 1] - starts[row];
        vec sum = splat(0);
        do {
    UNROLL for (int k = 0; k < WINDOW; k += LANES)
                sum += only(lane_numbers() + k < left, load(window + k));
            window += WINDOW;
        } while ((left -= WINDOW) > 0);
        out[row] = sum_of_lanes(sum) + intercept;
    }
}

INLINE void dots_of(storage form, const design *d, const int32_t *rows, int count,
                    const double *weights, double *restrict out)
{
    double intercept = d->constant * weights[d->size - 1];
    bool scattered = rows[count - 1] - rows[0] >= count;
    if (form.sparse && !scattered && d->length < WINDOW &&
        d->X.indptr[rows[0] + count] - d->X.indptr[rows[0]] <= MOST_PRODUCTS) {
        if (d->wide)
            short_dots(form, 1, d, rows[0], count, weights, intercept, out);
        else
            short_dots(form, 0, d, rows[0], count, weights, intercept, out);
        return;
    }
    for (int at = 0; at < count; at++) {
        if (scattered && at + LOOK_AHEAD < count)
            prefetch_design_row(d, rows[at + LOOK_AHEAD]);
        out[at] = row_dot(form, design_row(form, d, rows[at]), weights, 1) + intercept;
    }
}

static void dots(const design *d, const int32_t *rows, int count, const double *weights,
                 double *out)
{
    FOR_STORAGE(&d->X, dots_of, d, rows, count, weights, out);
}

INLINE void add_of(storage form, const design *d, const int32_t *rows, int count,
                   const double *factors, double *restrict sum)
{
    int picks[MOST_BLOCK], picked = 0, next = 0;
    double total = 0;
    for (int at = 0; at < count; at++) {
        picks[picked] = at;
        picked += factors[at] != 0;
        total += factors[at];
    }
    /* Four dense rows share each load and store of the sum. */
    for (; !form.sparse && next + 4 <= picked; next += 4) {
        row_view x[4];
        double f[4];
    UNROLL for (int r = 0; r < 4; r++) {
            x[r] = design_row(form, d, rows[picks[next + r]]);
            f[r] = factors[picks[next + r]];
        }
#define FOUR_ROWS(read) \
    ((f[0] * read(form, x[0], at) + f[1] * read(form, x[1], at)) + \
     (f[2] * read(form, x[2], at) + f[3] * read(form, x[3], at)))
        int64_t at = 0;
        for (; at + LANES <= x[0].length; at += LANES)
            store(sum + at, load(sum + at) + FOUR_ROWS(values_at));
        for (; at < x[0].length; at++)
            sum[at] += FOUR_ROWS(value_at);
    }
    for (; next < picked; next++)
        add_row(form, design_row(form, d, rows[picks[next]]), factors[picks[next]], sum, 1);
    sum[d->size - 1] += total * d->constant;
}

static void add(const design *d, const int32_t *rows, int count, const double *factors, double *sum)
{
    FOR_STORAGE(&d->X, add_of, d, rows, count, factors, sum);
}

INLINE double square_of(storage form, const design *d, int64_t row)
{
    row_view x = design_row(form, d, row);
    double total;
    STRIPED_SUM(total, x.length, at, values_at(form, x, at) * values_at(form, x, at),
                value_at(form, x, at) * value_at(form, x, at));
    return total;
}

static double square(const design *d, int64_t row) { return FOR_STORAGE(&d->X, square_of, d, row); }

INLINE int64_t entries_of(storage form, const design *d, int64_t row, const int32_t *places,
                          int32_t *columns, double *values)
{
    row_view x = design_row(form, d, row);
    int64_t count = 0;
    for (int64_t at = 0; at < x.length; at++) {
        int32_t column = (int32_t)column_at(form, x, at), place = places ? places[column] : column;
        double value = value_at(form, x, at);
        columns[count] = place;
        values[count] = value;
        count += (value != 0) & (!places || place >= 0);
    }
    columns[count] = places ? places[d->size - 1] : (int32_t)(d->size - 1);
    values[count] = d->constant;
    return count + (d->constant != 0 && columns[count] >= 0);
}

static int64_t entries(const design *d, int64_t row, const int32_t *places, int32_t *columns,
                       double *values)
{
    return places ? FOR_STORAGE(&d->X, entries_of, d, row, places, columns, values)
                  : FOR_STORAGE(&d->X, entries_of, d, row, NULL, columns, values);
}

/* Some vectors of the models from `first` on. Any that would pass the end overlap those before.
 * `vectors` is a constant at every call. */
INLINE void lane_dots(storage form, row_view x, const double *weights, int64_t count, int64_t first,
                      int vectors, double *out)
{
    vec sums[8] = {0};
    int64_t starts[8];
    UNROLL for (int v = 0; v < vectors; v++) starts[v] = MIN(first + v * LANES, count - LANES);
    for (int64_t at = 0; at < x.length; at++) {
        const double *line = weights + column_at(form, x, at) * count;
        vec value = splat(value_at(form, x, at));
        UNROLL for (int v = 0; v < vectors; v++)
            sums[v] = multiply_add(value, load(line + starts[v]), sums[v]);
    }
    UNROLL for (int v = 0; v < vectors; v++) store(out + starts[v], sums[v]);
}

INLINE void column_dots(storage form, row_view x, const double *weights, int64_t count, double *out)
{
    if (count < LANES) {
        double sums[LANES - 1] = {0};
        for (int64_t at = 0; at < x.length; at++)
            UNROLL for (int k = 0; k < LANES - 1; k++)
                sums[k] += value_at(form, x, at) * weights[column_at(form, x, at) * count + MIN(k, count - 1)];
        UNROLL for (int k = 0; k < LANES - 1; k++) out[MIN(k, count - 1)] = sums[k];
        return;
    }
    int64_t first = 0;
    UNROLL for (int vectors = 8; vectors; vectors /= 2)
        for (; count - first > vectors * 3 / 4 * LANES; first += vectors * LANES)
            lane_dots(form, x, weights, count, first, vectors, out);
}

INLINE void class_dots_of(storage form, const design *d, int64_t row, const double *weights,
                          int64_t stride, double *out)
{
    column_dots(form, design_row(form, d, row), weights, stride, out);
    add_scaled(out, d->constant, weights + (d->size - 1) * stride, stride);
}

static void class_dots(const design *d, int64_t row, const double *weights, int64_t stride,
                       double *out)
{
    FOR_STORAGE(&d->X, class_dots_of, d, row, weights, stride, out);
}

INLINE double at_rate(storage form, row_view x, int64_t at, const float *rates)
{
    return value_at(form, x, at) * (form.sparse && rates ? rates[index_at(x, at)] : 1);
}

INLINE void class_add_of(storage form, const design *d, int64_t row, const float *rates,
                         const double *factors, int64_t stride, double *sum)
{
    row_view x = design_row(form, d, row);
    int64_t moved = 0;
    for (int64_t k = 0; k < stride; k++)
        moved += factors[k] != 0;
    if (moved > stride / LANES + stride % LANES) {
        for (int64_t at = 0; at < x.length; at++)
            add_scaled(sum + column_at(form, x, at) * stride, at_rate(form, x, at, rates), factors, stride);
    } else {
        for (int64_t k = 0; k < stride; k++)
            for (int64_t at = 0, end = factors[k] != 0 ? x.length : 0; at < end; at++)
                sum[column_at(form, x, at) * stride + k] += factors[k] * at_rate(form, x, at, rates);
    }
    add_scaled(sum + (d->size - 1) * stride, d->constant, factors, stride);
}

static void class_add(const design *d, int64_t row, const float *rates, const double *factors,
                      int64_t stride, double *sum)
{
    FOR_STORAGE(&d->X, class_add_of, d, row, rates, factors, stride, sum);
}

INLINE void scores_of(storage form, const design *d, int64_t row, const double *weights,
                      int64_t count, bool by_column, double *out)
{
    row_view x = design_row(form, d, row);
    if (by_column && count > 1)
        column_dots(form, x, weights, count, out);
    else
        for (int64_t model = 0; model < count; model++)
            out[model] = row_dot(form, x, weights + model * d->X.columns, 1);
}

static void scores(const design *d, int64_t row, const double *weights, int64_t count,
                   bool by_column, double *out)
{
    if (d->X.single)
        scores_of((storage){1, 1}, d, row, weights, count, by_column, out);
    else
        scores_of((storage){1, 0}, d, row, weights, count, by_column, out);
}

INLINE vec times_sign_of(vec value, vec sign)
{
    return (vec)((ivec)value ^ ((ivec)sign & (ivec)splat(-0.0)));
}

static int64_t project(double *duals, int64_t classes, int64_t own)
{
    int64_t whole = classes - classes % LANES;
    double own_dual = duals[own];
    duals[own] = -DBL_MAX;
    vec top = splat(-DBL_MAX), rest = top;
    UNROLL for (int lane = 0; lane < LANES - 1; lane++)
        rest[lane] = whole + lane < classes ? duals[whole + lane] : -DBL_MAX;
    for (int64_t k = 0; k < whole; k += LANES)
        top = larger(load(duals + k), top);
    double largest = largest_lane(larger(top, rest)), shift = MAX(own_dual, largest - 1), sum = 0;
    if (largest <= own_dual) {
        memset(duals, 0, (size_t)classes * sizeof *duals);
        return 1;
    }
    int64_t count = classes + 1;
    for (int64_t last = classes + 2; count < last;) {
        ivec counts = (ivec)(rest > shift);
        vec sums = only(counts, rest);
        for (int64_t k = 0; k < whole; k += LANES) {
            ivec is_free = (ivec)(load(duals + k) > shift);
            sums += only(is_free, load(duals + k));
            counts += is_free;
        }
        bool own_is_free = own_dual + 1 > shift;
        last = count;
        count = own_is_free;
        UNROLL for (int lane = 0; lane < LANES; lane++) count -= counts[lane];
        shift = (sum_of_lanes(sums) + (own_is_free ? own_dual : -1)) / (double)MAX(count, 1);
    }
    vec sums = splat(0);
    for (int64_t k = 0; k < whole; k += LANES) {
        store(duals + k, larger(load(duals + k) - shift, splat(0)));
        sums += load(duals + k);
    }
    for (int64_t k = whole; k < classes; k++)
        sum += duals[k] = MAX(duals[k] - shift, 0);
    sum += sum_of_lanes(sums);
    /* Rounding must not leave them infeasible, or the gap would be no bound. */
    bool is_at_bound = sum > 0 && (own_dual + 1 <= shift || sum > 1);
    for (int64_t k = 0; is_at_bound && sum != 1 && k < classes; k++)
        duals[k] *= 1 / sum;
    duals[own] = is_at_bound ? -1 : -sum;
    return count;
}

/* The default loss itself, which needs few of a ramp's steps. `plain` passes this as a constant. */
INLINE bool is_plain(const ramp *r) { return is_unsmoothed(r) && !r->regression; }

INLINE vec duals_at(bool plain, const ramp *r, vec anchor, vec residual, ivec *curved)
{
    if (plain) {
        *curved = (ivec)(residual > 0);
        return only(*curved, residual + residual);
    }
    vec position = r->keep * anchor + r->slope * residual, width = splat(r->slope * r->epsilon);
    vec free = position - smaller(larger(position, -width), width);
    *curved = (ivec)(free > r->low) & (ivec)(free < r->high) & (ivec)(magnitude(position) >= width);
    return smaller(larger(free, splat(r->low)), splat(r->high));
}

INLINE vec anchors_at(bool plain, const active_rows *a, int64_t at)
{
    return !plain && a->anchor ? load(a->anchor + at) : splat(0);
}

INLINE void move_rows_of(bool plain, const active_rows *rows, int64_t first, int count, const move *how,
                      double *changes, totals *sums)
{
    const active_rows a = *rows;
    const move m = *how;
    const vec zero = splat(0);
    vec losses = zero, slacks = zero, pulls = zero, curved_count = zero;
    for (int64_t at = first; at < first + count; at += LANES) {
        ivec was_curved, curved;
        vec cost = load(a.cost + at), anchor = anchors_at(plain, &a, at), residual = load(a.residual + at);
        vec before = duals_at(plain, &m.before, anchor, residual, &was_curved);
        vec fall = m.step != 0 ? m.step * times_sign_of(load(a.rate + at), cost) : zero;
        store(a.residual + at, residual -= fall);
        if (m.new_anchors)
            store(a.anchor + at, anchor = before);
        vec dual = duals_at(plain, &m.after, anchor, residual, &curved);
        vec change = m.from_zero ? dual : dual - before;
        if (m.unforeseen) {
            ivec same_piece = was_curved & curved & (ivec)(dual * before > 0);
            change = only(~same_piece, change + only(was_curved, m.before.slope * fall));
        }
        store(changes + at - first, cost * change);

        vec excess = (m.after.regression ? magnitude(residual) : residual) - m.after.epsilon;
        excess = (excess + magnitude(excess)) / 2; /* NaN stays NaN */
        vec loss = m.after.squared ? excess * excess : excess;
        vec slack = loss + m.after.epsilon * magnitude(dual) - dual * residual;
        losses += magnitude(cost) * loss;
        slacks += magnitude(cost) * (m.after.squared ? slack + dual * dual / 4 : slack);
        pulls += magnitude(cost) * (dual - anchor) * (dual - anchor);
        curved &= (ivec)(cost != 0);
        curved_count += only(curved, splat(1));
        UNROLL for (int lane = 0; lane < LANES; lane++) a.curved[at + lane] = curved[lane] & 1;
    }
    sums->loss += sum_of_lanes(losses);
    sums->slack += sum_of_lanes(slacks);
    sums->proximal += m.after.slope > 0 ? sum_of_lanes(pulls) / m.after.slope : 0;
    sums->count += sum_of_lanes(curved_count);
}

static void move_rows(const active_rows *rows, int64_t first, int count, const move *how,
                      double *changes, totals *sums)
{
    if (is_plain(&how->before) && is_plain(&how->after))
        move_rows_of(true, rows, first, count, how, changes, sums);
    else
        move_rows_of(false, rows, first, count, how, changes, sums);
}

INLINE void probe_of(bool plain, const active_rows *a, int64_t first, int count, const ramp *shape, double step,
                  totals *sums)
{
    const ramp r = *shape;
    vec slope = splat(0), curvature = slope, rise = slope, squares = slope;
    for (int64_t at = first; at < first + count; at += LANES) {
        ivec curved;
        vec cost = load(a->cost + at), anchor = anchors_at(plain, a, at);
        vec residual = load(a->residual + at), rate = times_sign_of(load(a->rate + at), cost);
        vec before = duals_at(plain, &r, anchor, residual, &curved);
        vec change = duals_at(plain, &r, anchor, residual - step * rate, &curved) - before;
        vec weighted = magnitude(cost) * rate;
        slope -= weighted * change;
        curvature += only(curved, weighted * rate);
        rise += magnitude(cost) * (change * (change + 2 * before) + 2 * r.slope * step * rate * before);
        squares += rate * rate;
    }
    sums->slope += sum_of_lanes(slope);
    sums->curvature += r.slope * sum_of_lanes(curvature);
    sums->loss += sum_of_lanes(rise) / (2 * r.slope);
    sums->count += sum_of_lanes(squares);
}

static void probe(const active_rows *a, int64_t first, int count, const ramp *shape, double step,
                  totals *sums)
{
    if (is_plain(shape))
        probe_of(true, a, first, count, shape, step, sums);
    else
        probe_of(false, a, first, count, shape, step, sums);
}

INLINE void descend_of(storage form, const design *d, const descent_steps *given, int64_t first,
                       int64_t end, descent_pass *result)
{
    descent_pass pass = *result;
    const descent_steps steps = *given;
    const active_rows *a = steps.active;
    const ramp *r = &steps.shape;
    double *intercept = steps.weights + d->size - 1, own_curvature = r->squared ? 0.5 : 0;
    double shortening = 1 / steps.relaxation;
    for (int64_t at = first; at < end; at++) {
        if (at + 2 * LOOK_AHEAD < end) {
            int32_t later = a->rows[at + 2 * LOOK_AHEAD];
            __builtin_prefetch(a->cost + later);
            __builtin_prefetch(a->anchor + later);
            __builtin_prefetch(steps.squares + later);
            if (form.sparse)
                __builtin_prefetch(d->X.indptr + later);
            prefetch_design_row(d, a->rows[at + 2]);
        }
        int32_t row = a->rows[at];
        row_view x = design_row(form, d, row);
        double cost = a->cost[row], before = a->anchor[row];
        double score = row_dot(form, x, steps.weights, 1) + d->constant * *intercept;
        double residual = steps.targets ? steps.targets[row] - score : 1 - copysign(1, cost) * score;
        double coupling = fabs(cost) * steps.squares[row];
        double curvature = MAX(coupling + own_curvature, DBL_MIN);
        double damping = curvature * shortening, rise = residual - own_curvature * before;
        double dual = clipped(soft_threshold(damping * before + rise, r->epsilon) / damping, r->low, r->high);
        pass.slack += fabs(cost) * slack_of(r, before, residual);
        if (dual == before) {
            double held = dual != 0        ? fabs(residual) - r->epsilon
                          : r->regression ? r->epsilon - fabs(residual)
                                          : -residual;
            if (held > pass.threshold && (dual == 0 || fabs(dual) == r->high))
                continue;
        } else {
            double change = dual - before;
            a->anchor[row] = dual;
            if (form.sparse && steps.rates)
                for (int64_t entry = 0; entry < x.length; entry++)
                    steps.weights[index_at(x, entry)] += cost * change * at_rate(form, x, entry, steps.rates);
            else
                add_row(form, x, cost * change, steps.weights, 1);
            *intercept += cost * change * d->constant * steps.intercept_rate;
            double gain = fabs(cost) * (change * (rise - curvature * change / 2) -
                                        r->epsilon * (fabs(dual) - fabs(before)));
            pass.gain += gain;
            if (pass.gains)
                pass.gains[row] += gain;
            pass.violations += change * curvature * change * curvature;
        }
        a->rows[pass.kept++] = row;
    }
    *result = pass;
}

static void descend(const design *d, const descent_steps *steps, int64_t first, int64_t end,
                    descent_pass *pass)
{
    FOR_STORAGE(&d->X, descend_of, d, steps, first, end, pass);
}

DEFINE_LOOPS(svm_loops, svm) = {dots,   add,      square,    entries, class_dots, class_add, project,
                                scores, move_rows, probe,   descend};
