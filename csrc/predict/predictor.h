/* A model laid out for prediction. */
#pragma once

#include "kernel/scratch.h"

/* Up to CHUNK support vectors of one class, and the runs that sum them into decision functions. */
typedef struct {
    int64_t first, first_run, end_run;
    int count, own, error_count;
} vector_chunk;

/* The non-zero coefficients that one chunk has in one decision function. */
typedef struct {
    int64_t function, first_term;
    int count;
} term_run;

typedef struct {
    scope memory;
    source_list sources;
    panel *panels;
    int64_t panel_count;
} loaded_vectors;

typedef enum { AS_SOURCES, AS_INTEGER_SOURCES, AS_PANELS, FORM_COUNT } vector_form;

struct svmc_predictor {
    scope memory;
    svmc_model model;
    svmc_isa isa;
    layout layout;
    packed_rows vectors;
    int64_t functions, chunk_count, term_count;
    vector_chunk *chunks;
    term_run *runs;
    uint8_t *picks;
    double *weights;
    /* For a bound on float32's error, NULL if labels need float64. By class: the part of the bound
     * that all rows share. The rest is the sum of K(vector, row) * |coefficient| * error scale.
     * Where a class's coefficients have one sign, its own sum times a typical scale gives most of
     * that. A chunk's first `error_count` picks and weights are the terms that remain. */
    double *class_errors, *error_weights, signed_scales[2];
    uint8_t *error_picks;

    /* Linear kernel, where it fits: a weight vector for each function, as the sources.
     */
    double *directions;
    layout plain;
    source *direction_sources;

    /* One decision function of a local kernel: the vectors and their coefficients in the order of
     * locality.h, and the exponent below which a kernel value is skipped. */
    int32_t *order;
    double *ordered_weights;
    strip_boxes boxes;
    float cut;

    loaded_vectors *_Atomic loaded[2][FORM_COUNT]; /* [single][form], made on first use */
};

/* The support vectors in one form. NULL after a failure. */
const loaded_vectors *svmc_predictor_load(svmc_predictor *predictor, pool *threads, bool single,
                                          vector_form form);
