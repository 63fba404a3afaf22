#include "difference.h"

#include <stdlib.h>
#include <string.h>

int64_t svmc_most_terms(const svmc_task *task, int64_t parts)
{
    return task->kind == SVMC_CHAIN ? 6 * parts + 2 : parts + count_variables(task, parts);
}

static void append(difference *psi, int64_t row, int64_t label, int32_t sign)
{
    if (sign)
        psi->terms[psi->count++] = (psi_term){(int32_t)row, (int32_t)label, sign};
}

static void chain_difference(const svmc_task *task, int64_t first, int64_t tokens,
                             const int32_t *labels, difference *psi)
{
    const int32_t *gold = task->gold + first;
    int64_t edge = task->width, gold_before = edge, before = edge;
    for (int64_t token = 0; token <= tokens; token++) {
        int64_t right = token < tokens ? gold[token] : edge,
                label = token < tokens ? labels[token] : edge;
        if (label != right) {
            append(psi, first + token, right, 1);
            append(psi, first + token, label, -1);
            append(psi, CONSTANT, first_intercept(task) + right, 1);
            append(psi, CONSTANT, first_intercept(task) + label, -1);
            psi->loss += 1;
        }
        if (label != right || before != gold_before) {
            append(psi, CONSTANT, gold_before * (edge + 1) + right, 1);
            append(psi, CONSTANT, before * (edge + 1) + label, -1);
        }
        gold_before = right, before = label;
    }
}

static int32_t pair_sign(const int32_t *gold, const int32_t *labels, int64_t one, int64_t other)
{
    return (gold[one] & gold[other]) - (labels[one] & labels[other]);
}

void svmc_find_difference(const svmc_task *task, int64_t example, const int32_t *structure,
                          difference *psi)
{
    int64_t first = task->offsets[example], parts = count_parts(task, example), pair = parts;
    const int32_t *gold = task->gold + first;
    psi->count = 0, psi->loss = 0;
    if (task->kind == SVMC_CHAIN) {
        chain_difference(task, first, parts, structure, psi);
        return;
    }
    for (int64_t part = 0; part < parts; part++) {
        int32_t sign = gold[part] - structure[part];
        psi->loss += abs(sign) * (task->loss ? task->loss[first + part] : 1);
        if (task->kind == SVMC_PROGRAM) {
            append(psi, first + part, 0, sign);
            continue;
        }
        append(psi, example, part, sign);
        append(psi, CONSTANT, part, sign);
        for (int64_t other = 0; task->kind == SVMC_LABEL_SET && other < part; other++)
            append(psi, CONSTANT, pair++, pair_sign(gold, structure, part, other));
    }
    for (int64_t edge = 0; edge < task->n_edges; edge++)
        append(psi, CONSTANT, pair++,
               pair_sign(gold, structure, task->edges[2 * edge], task->edges[2 * edge + 1]));
}

static void row_clear(const svmc_matrix *rows, int64_t row, double *weights)
{
    if (!rows->indptr) {
        memset(weights, 0, (size_t)rows->columns * sizeof *weights);
        return;
    }
    for (int64_t at = rows->indptr[row]; at < rows->indptr[row + 1]; at++)
        weights[rows->indices[at]] = 0;
}

static double *label_weights(const svmc_task *task, svmc_weights weights, int64_t label)
{
    return weights.features + label * (task->rows.indptr ? 1 : task->rows.columns);
}

static inline double term_score(const scorer *model, psi_term of)
{
    if (of.row == CONSTANT)
        return model->weights.constants[of.label];
    return model->vector->row_dot(&model->task.rows, of.row,
                                  label_weights(&model->task, model->weights, of.label),
                                  model->task.width);
}

static inline void term_add(const scorer *model, psi_term of, double scale, svmc_weights to)
{
    if (of.row == CONSTANT)
        to.constants[of.label] += scale;
    else if (scale != 0)
        model->vector->add_row(&model->task.rows, of.row, scale,
                               label_weights(&model->task, to, of.label), model->task.width);
}

double svmc_difference_dot(const scorer *model, const difference *psi)
{
    double sum = 0;
    for (int64_t at = 0; at < psi->count; at++)
        sum += psi->terms[at].sign * term_score(model, psi->terms[at]);
    return sum;
}

void svmc_difference_add(const scorer *model, const difference *psi, double scale, svmc_weights to)
{
    for (int64_t at = 0; at < psi->count; at++)
        term_add(model, psi->terms[at], scale * psi->terms[at].sign, to);
}

void svmc_term_scores(const scorer *model, const psi_term *terms, int64_t count, double *scores)
{
    for (int64_t at = 0; at < count; at++)
        scores[at] = term_score(model, terms[at]);
}

void svmc_terms_add(const scorer *model, const psi_term *terms, int64_t count,
                    const double *factors, svmc_weights to)
{
    for (int64_t at = 0; at < count; at++)
        term_add(model, terms[at], factors[at], to);
}

/* Terms with different keys touch different weights. */
static int64_t block_key(psi_term of)
{
    return of.row == CONSTANT ? -1 - (int64_t)of.label : of.label;
}

int svmc_compare_terms(const void *left, const void *right)
{
    const psi_term *a = left, *b = right;
    int64_t order =
        block_key(*a) != block_key(*b) ? block_key(*a) - block_key(*b) : a->row - b->row;
    return (order > 0) - (order < 0);
}

void svmc_term_overlaps(const scorer *model, const psi_term *terms, int64_t count,
                        const double *factors, double *zeros, double *overlaps)
{
    for (int64_t start = 0, end = 0; start < count; start = end) {
        if (terms[start].row == CONSTANT) {
            overlaps[end++] = factors[start];
            continue;
        }
        bool any = false;
        for (; end < count && block_key(terms[end]) == block_key(terms[start]); end++) {
            any |= factors[end] != 0;
            if (factors[end] != 0)
                model->vector->add_row(&model->task.rows, terms[end].row, factors[end], zeros, 1);
        }
        for (int64_t at = start; at < end; at++)
            overlaps[at] =
                any ? model->vector->row_dot(&model->task.rows, terms[at].row, zeros, 1) : 0;
        for (int64_t at = start; at < end; at++)
            if (factors[at] != 0)
                row_clear(&model->task.rows, terms[at].row, zeros);
    }
}
