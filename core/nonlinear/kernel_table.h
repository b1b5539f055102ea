/* The Gaussian-sum filter's numerics, compiled for each instruction set. Within a tick the law is a
 * mixture, which `predict` makes and `read` conditions. */
#pragma once

#include "core/base/cpu.h"
#include "core/nonlinear/equations.h"

/* What went wrong. A cause lives as long as the model. */
typedef struct {
    const char *cause; /* or NULL */
    bool in_state;     /* the law is to blame, and not this tick's variables */
    bool in_reading;
    bool cut_short; /* no fault: the gap was too long to follow to its end */
} gaussian_sum_fault;

typedef enum {
    READ_INNOVATION, /* gives only that, and changes nothing */
    READ_SURPRISE,   /* nis too */
    READ_UPDATE,     /* conditions the law, given the later channels' noises where R is full */
    READ_LOGLIK      /* the same, but nis is only that of the mixture's nearest normal law */
} read_mode;

typedef enum {
    READING_PREDICTED,
    READING_DIFFUSE,
    READING_KNOWN,   /* it had no variance */
    READING_NO_VALUE /* its formulas have none anywhere under the law */
} reading_kind;

typedef struct {
    reading_kind kind;
    double innovation;
    double nis, loglik; /* if predicted */
} reading_score;

typedef struct gaussian_sum_work gaussian_sum_work;

typedef struct {
    /* Both are kept. The kernel moves the law's diffuse part, and reports to `fault`. */
    gaussian_sum_work *(*work_new)(equations *eq, belief *law, gaussian_sum_fault *fault,
                                   arena *pool);

    /* Begins a tick, dt after the law. A tick that `starts` only takes the law as it is. */
    void (*predict)(gaussian_sum_work *w, double dt, bool starts);

    /* y has all channels, with NaN for those that do not count. */
    reading_score (*read)(gaussian_sum_work *w, const double *y, size_t channel, read_mode mode);

    /* Adds noise with this packed covariance. */
    void (*widen)(gaussian_sum_work *w, const double *added);

    /* Gives the law the mixture's mean and covariance. The mixture stays. */
    void (*merge)(gaussian_sum_work *w);

    /* After merge: the linear readings y = h0 + H X + N(0, R) that are closest to the model's under
     * the law, written in their places among the coefficients. */
    void (*linearise)(gaussian_sum_work *w, double *coefficients);

    /* After the readings: the linear step that best links the earlier law to this tick's, given
     * them. Gives that earlier law, and the step (Phi, d, Q). It uses up the mixture and the law.
     */
    void (*link)(gaussian_sum_work *w, double *earlier, double *step);
} gaussian_sum_kernel;

CPU_DECLARE(gaussian_sum_kernel, gaussian_sum_kernel);
