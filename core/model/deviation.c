#include "core/model/deviation.h"

#include <math.h>

#include "core/linalg/gaussian.h"
#include "core/linalg/packed.h"
#include "core/model/affine.h"
#include "core/model/build.h"

#define PAIRS_A_STATE 16 /* of points, for a formula that is not linear */
#define AGREEMENT 1e-3   /* in deviations, of the formula's value here with the estimate's */

/* A covariance in doubles hides a deviation that is this much less than those of its terms. */
#define LEAST_SHARE 1e-6

/* Points z, each used with its mirror image, and weights, such that the sum of w z z' is I. */
typedef struct {
    size_t pairs;
    double *z, *weights; /* pairs x states; pairs */
} rule;

typedef struct {
    size_t count, states[FILTERD_MAX_STATES]; /* that the formula reads */
    bool of_reference;                        /* it reads some of them from that engine */
    const rule *points;
} reading;

struct deviations {
    const filterd_model *model;
    arena *pool;
    reading *outputs;
    rule rules[2][FILTERD_MAX_STATES + 1]; /* curved and linear, by the number of states */
    double *variables, *cov, *root, *work, *step;
};

static bool reads_state(const filterd_model *model, const formula *f, size_t first, size_t count)
{
    return formula_reads(f, model->mean_slot + first, count) ||
           formula_reads(f, model->learned_slot + first, count);
}

bool deviations_apply(const filterd_model *model, size_t output)
{
    return reads_state(model, &model->outputs[output], 0, model->info.states);
}

void deviations_list_givens(filterd_model *model)
{
    model->givens = arena_alloc(model->pool, model->rounding_slot, sizeof *model->givens);
    for (size_t slot = 0; slot < model->rounding_slot; slot++) {
        bool given = false;
        for (size_t i = 0; !given && i < model->info.outputs; i++)
            given = formula_reads(&model->outputs[i], slot, 1) && deviations_apply(model, i);
        if (given)
            model->givens[model->given_count++] = slot;
    }
}

/* By Newton's method, which from 0 nears the root from one side. */
static double normal_quantile(double share)
{
    double z = 0;
    for (int step = 0; step < 20; step++)
        z -= (erfc(-z / M_SQRT2) / 2 - share) * sqrt(2 * M_PI) * exp(z * z / 2);
    return z;
}

static unsigned next_prime(unsigned after)
{
    for (unsigned n = after + 1;; n++) {
        unsigned factor = 2;
        while (n % factor)
            factor++;
        if (factor == n)
            return n;
    }
}

/* Gram-Schmidt on the coordinates. It makes the rule exact for what is linear in a formula. */
static void whiten(const rule *r, size_t k)
{
    for (size_t i = 0; i < k; i++)
        for (size_t j = 0; j <= i; j++) {
            double product = 0;
            for (size_t p = 0; p < r->pairs; p++)
                product += r->weights[p] * r->z[p * k + i] * r->z[p * k + j];
            for (double *z = r->z; z < r->z + r->pairs * k; z += k)
                z[i] = j < i ? z[i] - product * z[j] : z[i] / sqrt(product);
        }
}

/* Quasi-random points, which suit kinks and jumps as well as smooth formulas: evenly spaced shares
 * in the first coordinate, and multiples of a prime's root in each other. They are spread wider
 * than the law and weighted back, since much of an exponential's variance lies in the tails. */
static void place_points(const rule *r, size_t k)
{
    const double spread = 1 + 1 / (double)k;
    double total = 0;
    for (size_t p = 0; p < r->pairs; p++) {
        double *z = r->z + p * k, place = (double)p + 0.5, squares = 0;
        unsigned prime = 1;
        for (size_t i = 0; i < k; i++) {
            double share = i ? fmod(place * sqrt(prime = next_prime(prime)), 1)
                             : (1 + place / (double)r->pairs) / 2;
            z[i] = normal_quantile(share);
            squares += z[i] * z[i];
            z[i] *= spread;
        }
        total += r->weights[p] = exp(-squares * (spread * spread - 1) / 2);
    }
    for (size_t p = 0; p < r->pairs; p++)
        r->weights[p] /= total;
    whiten(r, k);
}

static const rule *rule_for(deviations *self, size_t k, bool linear)
{
    rule *r = &self->rules[linear][k];
    if (r->pairs)
        return r;
    r->pairs = linear ? k : PAIRS_A_STATE * k;
    r->z = arena_alloc(self->pool, r->pairs * k, sizeof *r->z);
    r->weights = arena_alloc(self->pool, r->pairs, sizeof *r->weights);
    for (size_t p = 0; linear && p < k; p++) {
        r->z[p * k + p] = sqrt((double)k);
        r->weights[p] = 1 / (double)k;
    }
    if (!linear)
        place_points(r, k);
    return r;
}

static bool is_linear(deviations *self, const formula *f)
{
    const filterd_model *model = self->model;
    formula slopes[FILTERD_MAX_STATES];
    if (formula_reads(f, model->learned_slot, model->info.states))
        return false;
    formula rest = affine_split(self->pool, f, model->mean_slot, model->info.states, slopes);
    return !formula_reads(&rest, model->mean_slot, model->info.states);
}

deviations *deviations_new(const filterd_model *model)
{
    const size_t n = model->info.states;
    arena *pool = arena_new();
    deviations *self = arena_alloc(pool, 1, sizeof *self);
    self->model = model;
    self->pool = pool;
    self->outputs = arena_alloc(pool, model->info.outputs, sizeof *self->outputs);
    self->variables = arena_alloc(pool, model->slots, sizeof(double));
    self->cov = arena_alloc(pool, n * n, sizeof(double));
    self->root = arena_alloc(pool, packed_size(n), sizeof(double));
    self->work = arena_alloc(pool, packed_size(n), sizeof(double));
    self->step = arena_alloc(pool, n, sizeof(double));
    for (size_t i = 0; i < model->info.outputs; i++) {
        const formula *f = &model->outputs[i];
        reading *read = &self->outputs[i];
        for (size_t state = 0; state < n; state++)
            if (reads_state(model, f, state, 1))
                read->states[read->count++] = state;
        read->of_reference = formula_reads(f, model->mean_slot, n);
        if (read->count)
            read->points = rule_for(self, read->count, is_linear(self, f));
    }
    return self;
}

void deviations_free(deviations *self)
{
    if (self)
        arena_free(self->pool);
}

/* The formula with the state at its mean plus `times` the step. Both engines estimate one state, so
 * their means move together. */
static double value_at(deviations *self, size_t output, const double *means[2], double times)
{
    const filterd_model *model = self->model;
    const reading *read = &self->outputs[output];
    for (size_t i = 0; i < read->count; i++) {
        size_t state = read->states[i];
        self->variables[model->mean_slot + state] = means[0][state] + times * self->step[i];
        self->variables[model->learned_slot + state] = means[1][state] + times * self->step[i];
    }
    return formula_value(&model->outputs[output], self->variables);
}

/* Where the formula has no value, as a root has none below 0, the law is cut off. */
static double mean_square(deviations *self, size_t output, const double *means[2], double centre)
{
    const rule *r = self->outputs[output].points;
    const size_t k = self->outputs[output].count;
    double sum = 0, total = 0;
    for (size_t p = 0; p < r->pairs; p++) {
        memset(self->step, 0, k * sizeof(double));
        for (size_t j = 0; j < k; j++)
            for (size_t i = 0; r->z[p * k + j] != 0 && i <= j; i++)
                self->step[i] += self->root[packed_size(j) + i] * r->z[p * k + j];
        for (int side = -1; side <= 1; side += 2) {
            double miss = value_at(self, output, means, side) - centre;
            sum += isnan(miss) ? 0 : r->weights[p] * miss * miss;
            total += isnan(miss) ? 0 : r->weights[p];
        }
    }
    return sum / total;
}

/* The most that one state's own deviation moves the formula, by a slope taken close to the mean. */
static double largest_term(deviations *self, size_t output, const double *means[2], double centre)
{
    const size_t k = self->outputs[output].count;
    const double near = 1e-3;
    double largest = 0;
    for (size_t i = 0; k > 1 && i < k; i++) {
        memset(self->step, 0, k * sizeof(double));
        self->step[i] = sqrt(self->cov[i * k + i]);
        largest = fmax(largest, fabs(value_at(self, output, means, near) - centre) / near);
    }
    return largest;
}

double deviations_of(deviations *self, const filterd_estimate *estimate, size_t output)
{
    const filterd_model *model = self->model;
    const reading *read = &self->outputs[output];
    const double *values = estimate->values, given = values[model->info.layout.out + output];
    const filterd_engine_layout *usual = states_in(&model->info, estimate, false),
                                *learned = states_in(&model->info, estimate, true),
                                *law = read->of_reference ? usual : learned;
    const size_t k = read->count;
    if (!k || isnan(given))
        return NAN;
    for (size_t i = 0; i < model->given_count; i++)
        self->variables[model->givens[i]] = values[model->info.width + i];
    for (size_t i = 0; i < k; i++) {
        self->step[i] = 0;
        for (size_t j = 0; j < k; j++) {
            self->cov[i * k + j] =
                values[law->cov + read->states[i] * law->states + read->states[j]];
            if (!isfinite(self->cov[i * k + j]))
                return NAN;
        }
    }
    const double *means[2] = {values + usual->mean, values + learned->mean};
    const double centre = value_at(self, output, means, 0);
    gaussian_root(k, self->cov, self->root, self->work);
    double deviation = sqrt(mean_square(self, output, means, centre));
    /* The estimate's value may have come from more bits than its mean has, or an earlier formula.
     */
    bool agrees = fabs(centre - given) <= AGREEMENT * deviation;
    return agrees && isfinite(deviation) &&
                   deviation >= LEAST_SHARE * largest_term(self, output, means, centre)
               ? deviation
               : NAN;
}
