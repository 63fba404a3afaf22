/* Generated problems and models, with naive answers to check the library's against. */
#pragma once

#include "check.h"

enum { DENSE, DENSE_SINGLE, CSR, CSR_SINGLE, CONTAINERS };

/* Every value is a float, so that all containers hold the same matrix. Row r is of class
 * r % classes. Each class lies around a centre of its own, and overlaps the others. */
typedef struct {
    int64_t rows, columns, classes;
    double *values, *targets, *weights;
} dataset;

dataset make_dataset(int64_t rows, int64_t columns, int64_t classes, double density);
svmc_matrix make_matrix(const double *values, int64_t rows, int64_t columns, int container);
/* A precomputed or callable kernel has the values of the RBF kernel. */
dataset allowed_by(kernel_kind kind, dataset data);
svmc_kernel make_kernel(kernel_kind kind, const dataset *data);
/* left->rows x right->rows */
double *naive_kernel(const svmc_kernel *kernel, const dataset *left, const dataset *right);

/* ---- Training ---- */

typedef struct {
    dataset data;
    const double *gram;
    svmc_problems problems;
    svmc_settings settings;
    svmc_progress progress;
    svmc_report *reports;
    double *coefficients; /* problems x rows */
} training;

/* A classifier gets a problem for each pair of classes; the rest get one. `gram` is naive_kernel's.
 */
training *make_training(const dataset *data, svmc_kernel kernel, const double *gram, int container,
                        svmc_formulation formulation);
svmc_error train(training *t, const svmc_runtime *runtime);
void check_feasible(const training *t);
/* And converged, with the violation, intercept and objective that the coefficients imply. */
void check_optimal(const training *t);

/* ---- Prediction ---- */

typedef struct {
    svmc_model model;
    svmc_matrix rows;
    int64_t functions;
    double *intercepts, *expected, *decisions; /* the last two are rows x functions */
    int32_t *winners;
} prediction;

/* Random coefficients on `vectors`. Row r lies just off the boundary of function r. */
prediction *make_prediction(const dataset *vectors, const dataset *rows, kernel_kind kind,
                            int container);
/* Fills `decisions` and `winners`. */
svmc_error predict(prediction *p, const svmc_runtime *runtime);
void expect_from(prediction *p, const double *gram);
void check_predicted(const prediction *p);
