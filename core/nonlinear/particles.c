#include "core/nonlinear/particles.h"

#include "core/linalg/ud.h"

struct particle_filter {
    equations *eq;
    sampler *draws;
    size_t count;
    double *moved;   /* states x count */
    double *weights; /* count */
    double *cov;     /* packed */
};

particle_filter *particles_new(equations *eq, sampler *draws, size_t count, arena *pool)
{
    size_t n = eq->sys->n;
    particle_filter *pf = arena_alloc(pool, 1, sizeof *pf);
    *pf = (particle_filter){eq,
                            draws,
                            count,
                            arena_alloc(pool, n * count, sizeof(double)),
                            arena_alloc(pool, count, sizeof(double)),
                            arena_alloc(pool, packed_size(n), sizeof(double))};
    return pf;
}

/* Turns the log-weights into weights that sum to 1. Returns the log of their mean before that. */
static double normalise(particle_filter *pf)
{
    double *weights = pf->weights, most = -INFINITY, total = 0;
    for (size_t k = 0; k < pf->count; k++)
        most = weights[k] > most ? weights[k] : most;
    for (size_t k = 0; k < pf->count; k++)
        total += weights[k] = isnan(weights[k]) ? 0 : exp(weights[k] - most);
    for (size_t k = 0; k < pf->count; k++)
        weights[k] *= 1 / total;
    return most + log(total / (double)pf->count);
}

static void take_moments(particle_filter *pf, belief *law)
{
    size_t n = law->n, count = pf->count;
    for (size_t j = 0; j < n; j++) {
        double *x = pf->moved + j * count, period = pf->eq->model->info.state_periods[j];
        size_t best = 0; /* an angle's particles are brought to within half a turn of it */
        for (size_t k = 0; period > 0 && k < count; k++)
            best = pf->weights[k] > pf->weights[best] ? k : best;
        for (size_t k = 0; period > 0 && k < count; k++)
            x[k] = x[best] + equations_wrap(x[k] - x[best], period);
        law->law[j] = ud_dot(count, pf->weights, x);
        for (size_t i = 0; i <= j; i++) {
            const double *other = pf->moved + i * count;
            double sum = 0, here = law->law[j], there = law->law[i];
#pragma omp simd reduction(+ : sum)
            for (size_t k = 0; k < count; k++)
                sum += pf->weights[k] * (x[k] - here) * (other[k] - there);
            pf->cov[packed_at(i, j)] = sum;
        }
    }
    ud_factor(n, pf->cov, law->law + n, false);
}

/* Systematic resampling: one draw places a comb of equal steps over the weights. */
static void resample(const particle_filter *pf, particle_cloud *to)
{
    size_t count = pf->count, source = 0;
    double offset = rng_uniform(&to->random), reached = pf->weights[0] * (double)count;
    for (size_t k = 0; k < count; k++) {
        while (reached < (double)k + offset && source + 1 < count)
            reached += pf->weights[++source] * (double)count;
        for (size_t i = 0; i < pf->eq->sys->n; i++)
            to->states[i * count + k] = pf->moved[i * count + source];
    }
}

const char *particles_step(particle_filter *pf, const particle_cloud *from, bool starts, double dt,
                           const double *y, belief *law, particle_cloud *to, double *loglik)
{
    equations *eq = pf->eq;
    size_t n = eq->sys->n, count = pf->count;
    bool fresh = starts || !from->drawn;
    to->random = fresh ? rng_new(count, 0) : from->random;
    to->drawn = 1;
    memset(pf->weights, 0, count * sizeof *pf->weights);
    for (size_t first = 0; first < count; first += PARTICLES_AT_ONCE) {
        size_t some = count - first < PARTICLES_AT_ONCE ? count - first : PARTICLES_AT_ONCE;
        if (fresh)
            sampler_start(pf->draws, &to->random, some, law->law);
        for (size_t i = 0; !fresh && i < n; i++)
            memcpy(eq->points + i * eq->capacity, from->states + i * count + first,
                   some * sizeof(double));
        const char *cause = starts ? NULL : sampler_move(pf->draws, &to->random, some, dt);
        if (cause)
            return cause;
        sampler_weigh(pf->draws, some, y, pf->weights + first);
        for (size_t i = 0; i < n; i++)
            for (size_t k = 0; k < some; k++) {
                double x = eq->points[i * eq->capacity + k];
                pf->moved[i * count + first + k] = isfinite(x) ? x : 0;
                pf->weights[first + k] += 0 * x;
            }
    }
    if (!isfinite(*loglik = normalise(pf)))
        return "no particle can have given this reading";
    take_moments(pf, law);
    resample(pf, to);
    return NULL;
}
