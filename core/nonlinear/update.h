/* Conditions the mixture on one channel's reading. */
#pragma once

#include "core/nonlinear/sigma.h"

/* A law with less weight is dropped, so that products of weights never underflow. */
#define UPDATE_LEAST_WEIGHT 1e-120

/* Likewise a normal of the tails, by the logarithm of its density beside the nearest one's. */
#define UPDATE_LEAST_FALL (-300)

/* A reading is sharp if its prediction's variance is so many times its noise's. */
#define UPDATE_SHARP 1e12

/* A heavy-tailed reading so many deviations out moves nothing that a double could show. */
#define UPDATE_FURTHEST 1e20

/* A reading as one group sees it: v = h'(X - mean) + N(0, normal) + sqrt(heavy) t. */
typedef struct {
    lane v, normal, heavy;
    lane valued; /* the share of each law where the formulas have a value */
    const lane *h;
    double linear; /* y - h0, if that is h'X plus the noise; or NaN */
} reading;

/* With a full R = U D U', the readings U^-1 y have independent noises. Gives the channel's. */
static void update_decorrelate(gaussian_sum_work *w, size_t n, const lane *mean, const double *y,
                               size_t channel, reading *r)
{
    const reference_system *sys = w->eq->sys;
    size_t m = sys->channels, count = 0, present[FILTERD_MAX_CHANNELS];
    for (size_t j = channel; j < m; j++)
        if (!isnan(y[j]))
            present[count++] = j;
    lane *rows = w->held + group_size(n), *R = w->scratch, *factor = R + packed_size(m);
    lane_mask bad = ud_pack(m, w->coefficients + sys->R, R);
    for (size_t b = 0; b < count; b++) {
        size_t j = present[b];
        memcpy(rows + b * (n + 1), w->coefficients + sys->H + j * n, n * sizeof *rows);
        rows[b * (n + 1) + n] = lane_wrap(y[j] - sigma_expected(w, n, w->eq->channels[j], j, mean),
                                          w->eq->model->info.channel_periods[j]);
        for (size_t a = 0; a <= b; a++)
            R[packed_at(a, b)] =
                w->coefficients[sys->R + present[a] * m + j] + w->curve[packed_at(present[a], j)];
    }
    if (lane_any((bad | ud_factor(count, R, factor, true)) & (r->valued > 0)))
        r->heavy = lane_of(-1);
    ud_decorrelate(count, factor, n + 1, rows);
    lane left = lane_select(r->heavy < 0, lane_of(1), factor[0] * lane_invert(R[0]));
    *r = (reading){rows[n], r->normal * left, r->heavy * left, r->valued, rows, NAN};
}

LANE_INLINE reading update_reading(gaussian_sum_work *w, size_t n, const lane *group,
                                   const double *y, size_t j, bool lone, read_mode mode)
{
    const equations *eq = w->eq;
    const reference_system *sys = eq->sys;
    const lane *mean = group + 1;
    reading r = {.h = w->coefficients + sys->H + j * n,
                 .valued = sigma_linearise(w, n, eq->channels[j], mean, mean + n, NULL, lone)};
    r.v = lane_wrap(y[j] - sigma_expected(w, n, eq->channels[j], j, mean),
                    eq->model->info.channel_periods[j]);
    r.linear = eq->channels[j]->means || eq->model->info.channel_periods[j] > 0
                   ? NAN
                   : y[j] - eq->coefficients[sys->h0 + j];
    r.normal = w->curve[packed_at(j, j)];
    r.heavy = w->coefficients[sys->R + j * sys->channels + j];
    if (eq->rounding[j] > 0) {
        r.normal += eq->rounding[j];
        r.heavy -= eq->rounding[j];
    }
    if (eq->correlated && mode >= READ_UPDATE)
        update_decorrelate(w, n, mean, y, j, &r);
    if (lane_any(r.heavy < 0))
        *w->fault = (gaussian_sum_fault){
            "samples.R is not symmetric and positive semi-definite here", .in_reading = true};
    return r;
}

/* exp(z^2 / 2) times the normal law's tail beyond z >= 0, within 2e-7 of itself. */
LANE_INLINE lane scaled_tail(lane z)
{
    lane t = 3.5 / (3.5 + z), t2 = t * t, t4 = t2 * t2;
    lane low = 0.1139835136 + 0.1139820571 * t + t2 * (0.1047415893 + 0.0850915557 * t);
    lane high = 0.06769398327 + 0.003226251554 * t + t2 * (0.07306423145 - 0.08654510683 * t);
    return t * (low + t4 * (high + t4 * 0.0247620225));
}

/* Beyond its widest normal the mixture would pull as a normal law does, ever harder. So that one is
 * stretched to v^2 / (freedom + 1), where it pulls as the t does, and loses weight as the t's
 * density falls. Returns -2 log of that loss. v is kept where no product of it overflows. */
static lane update_stretch(double freedom, lane explained, lane *v, lane *widest)
{
    lane cost = {0};
    for (int l = 0; l < LANES; l++) {
        double size = fabs((*v)[l]), before = (*widest)[l];
        if (!(before > 0 && size * size > (freedom + 1) * before))
            continue;
        double kept = fmin(size, UPDATE_FURTHEST * sqrt(explained[l] + before));
        (*v)[l] = copysign(kept, (*v)[l]);
        (*widest)[l] = kept * kept / (freedom + 1);
        cost[l] =
            freedom * (log((*widest)[l]) - log(before)) + 2 * (freedom + 1) * log(size / kept);
    }
    return cost;
}

/* Weighs the reading under each of the tails' normals, whose variances are S. With `apply`, gives
 * each law the moments of their updates. Those differ only along P h:
 *
 *     mean += P h v E[1 / S]        P -= P h h' P (E[1 / S] - v^2 Var[1 / S])
 *
 * which is an ordinary update of the covariance, by a noise that may be negative. */
LANE_INLINE void update_group(gaussian_sum_work *w, size_t n, lane *group, const reading *r,
                              bool apply, bool tail, evidence *out)
{
    const tails *t = &w->eq->read_tails;
    lane *ud = group + 1 + n, *f = w->scratch, *h = f + n, *gain = h + n, explained = {0};
    ud_project(n, ud, r->h, f);
    for (size_t j = 0; j < n; j++)
        explained += f[j] * f[j] * ud[packed_at(j, j)];
    if (lane_any(r->heavy == 0)) { /* what an earlier exact reading left is only rounding */
        lane terms = {0};
        for (size_t j = 0; j < n; j++)
            terms += r->h[j] * r->h[j] * covariance_at(n, ud, j, j);
        explained = lane_where((r->heavy > 0) | (explained > UD_CANCELLED * UD_CANCELLED * terms),
                               explained);
    }
    lane_mask usable = (explained + r->normal + r->heavy >= DBL_MIN) & (r->valued > 0);
    lane heavy = lane_select(usable, r->heavy, lane_of(1)), v = lane_where(usable, r->v);
    lane density = {0}, beyond = {0}, first = {0}, noise = {0}, nearest = {0};
    lane parts[TAILS_COUNT], inverses[TAILS_COUNT], roots[TAILS_COUNT], owns[TAILS_COUNT];
    lane widest = t->scale[t->count - 1] * heavy, cost = {0};
    bool stretched = t->count > 1 && lane_any(v * v > (t->freedom + 1) * widest);
    if (stretched) {
        cost = update_stretch(t->freedom, explained + r->normal, &v, &widest);
        lane last = cost + v * v / (explained + r->normal + widest);
        lane next = v * v / (explained + r->normal + t->scale[t->count - 2] * heavy);
        nearest = lane_select(next < last, next, last);
    }
    /* Each normal's part is a long chain of steps. In short passes over them all, those overlap. */
    const size_t last = t->count - 1;
    for (size_t k = 0; k <= last; k++) {
        owns[k] = r->normal + (k == last ? widest : t->scale[k] * heavy);
        inverses[k] = 1 / (explained + owns[k]);
    }
    nearest = stretched ? nearest : v * v * inverses[last];
    for (size_t k = 0; k <= last; k++) {
        roots[k] = lane_sqrt(inverses[k]);
        parts[k] = lane_larger((nearest - v * v * inverses[k]) / 2, lane_of(UPDATE_LEAST_FALL));
    }
    if (stretched)
        parts[last] =
            lane_larger((nearest - cost - v * v * inverses[last]) / 2, lane_of(UPDATE_LEAST_FALL));
    for (size_t k = 0; k < last + stretched; k++) {
        lane scale, rest = lane_exp_parts(parts[k], &scale);
        parts[k] = t->weight[k] * lane_where(parts[k] > UPDATE_LEAST_FALL, scale * rest + scale);
    }
    if (!stretched)
        parts[last] = lane_of(t->weight[last]);
    for (size_t k = 0; tail && k <= last; k++)
        beyond += parts[k] * scaled_tail(lane_abs(v) * roots[k]);
    for (size_t k = 0; k <= last; k++) {
        parts[k] *= roots[k];
        density += parts[k];
        first += parts[k] * inverses[k];
        noise += parts[k] * inverses[k] * owns[k];
    }
    *out = (evidence){r->v, nearest, lane_where(usable, density * r->valued),
                      lane_where(usable, beyond)};
    if (!apply)
        return;

    lane pull = lane_of(1), variance = r->normal + heavy, unused;
    if (t->count > 1) {
        /* Each 1 / S differs from their mean by way of the noises alone, so that nothing cancels.
         */
        lane scale = 1 / density, mean = first * scale, typical = noise / first, doubt = {0};
        for (size_t k = 0; k < t->count; k++) {
            lane apart = v * mean * inverses[k] * (typical - owns[k]);
            doubt += parts[k] * scale * apart * apart;
        }
        lane inverse = 1 / lane_select(mean == doubt, mean * DBL_EPSILON, mean - doubt);
        variance = (noise * scale + explained * doubt) * inverse;
        pull = mean * inverse;
    }
    for (size_t j = 0; j < n; j++)
        h[j] = lane_where(usable, r->h[j]);
    if (lane_any(variance == 0) && !lane_any(variance < 0))
        ud_observe(n, ud, h, variance, UD_EXACT, gain, &unused, f);
    else
        ud_observe(n, ud, h, lane_select(variance == 0, explained * DBL_EPSILON, variance),
                   UD_NOISY, gain, &unused, f);
    for (size_t j = 0; j < n; j++)
        group[1 + j] += gain[j] * (pull * v);

    /* A sharp reading of a law that had grown huge cancels its mean, so the rounding is taken
     * again. */
    lane_mask sharp = usable & (explained > UPDATE_SHARP * heavy);
    if (!lane_any(sharp) || isnan(r->linear))
        return;
    lane miss = r->linear - ud_dot(n, h, group + 1) - v * noise / density;
    for (size_t j = 0; j < n; j++)
        group[1 + j] += lane_where(sharp, gain[j] * pull * miss);
}

/* Whether the reading sees a direction of which nothing is known. It then says nothing of which law
 * is right, and with `apply` each spends that direction on it. */
static bool update_diffuse(gaussian_sum_work *w, size_t n, lane *group, const reading *r,
                           bool apply, bool seen)
{
    double h[FILTERD_MAX_STATES];
    belief *one = &w->one;
    for (int l = 0; l < LANES; l++) {
        for (size_t i = 0; i < n; i++)
            h[i] = r->h[i][l];
        if (!seen && !belief_is_diffuse_along(w->law, h))
            return false;
        if (!apply)
            return true;
        seen = true;
        one->rank = w->law->rank;
        memcpy(one->A, w->law->A, one->rank * n * sizeof *one->A);
        for (size_t i = 0; i < system_law_size(n); i++)
            one->law[i] = group[1 + i][l];
        belief_observe(one, h, r->normal[l] + r->heavy[l] * w->eq->read_tails.variance, r->v[l]);
        for (size_t i = 0; i < system_law_size(n); i++)
            group[1 + i][l] = one->law[i];
    }
    return true;
}

/* Scores the reading under the whole mixture, and in an update moves the weights. nis is the
 * chi-square value of the nearer tail's probability, so it has that law whatever the mixture. */
LANE_INLINE void update_weights(gaussian_sum_work *w, size_t n, mixture *mix, read_mode mode,
                                reading_score *score)
{
    size_t groups = groups_for(mix->count), size = group_size(n);
    evidence *of = w->evidence;
    if (mix->count == 1) {
        double nearest = of->nearest[0];
        if (of->density[0] == 0) {
            score->kind = READING_KNOWN;
            return;
        }
        score->loglik = log(of->density[0] / sqrt(2 * M_PI)) - nearest / 2;
        score->nis = w->eq->read_tails.count == 1 || mode == READ_LOGLIK
                         ? nearest
                         : tails_chi_square(nearest - 2 * log(2 * of->tail[0]));
        return;
    }
    lane least = lane_of(INFINITY), total = {0}, above = {0}, tail_above = {0}, below = {0},
         tail_below = {0};
    lane_mask any = {0};
    for (size_t g = 0; g < groups; g++) {
        lane_mask counts = (mix->groups[g * size] > 0) & (of[g].density != 0);
        least = lane_select(counts & (of[g].nearest < least), of[g].nearest, least);
        any |= counts;
    }
    if (!lane_any(any)) {
        score->kind = READING_KNOWN;
        return;
    }
    double nearest = least[0];
    for (int l = 1; l < LANES; l++)
        nearest = least[l] < nearest ? least[l] : nearest;
    for (size_t g = 0; g < groups; g++) {
        lane weight = lane_where(of[g].density != 0, mix->groups[g * size]);
        lane scaled = lane_where(weight > 0, weight * lane_exp((nearest - of[g].nearest) / 2));
        lane_mask high = of[g].innovation > 0;
        above += lane_where(high, weight);
        below += lane_where(lane_not(high), weight);
        tail_above += lane_where(high, scaled * of[g].tail);
        tail_below += lane_where(lane_not(high), scaled * of[g].tail);
        of[g].density *= scaled;
        total += of[g].density;
    }
    double sum = lane_sum(total);
    for (size_t g = 0; mode >= READ_UPDATE && g < groups; g++) {
        lane weight = of[g].density * (1 / sum);
        mix->groups[g * size] = lane_where(weight > UPDATE_LEAST_WEIGHT, weight);
    }
    score->loglik = log(sum / sqrt(2 * M_PI)) - nearest / 2;
    score->nis = nearest;
    if (mode == READ_LOGLIK)
        return;
    double high = lane_sum(above), low = lane_sum(below);
    double beyond = lane_sum(tail_above - tail_below), surprise = nearest;
    if (high > 0 && low > 0) {
        beyond *= exp(-nearest / 2);
        beyond = low + beyond < high - beyond ? low + beyond : high - beyond;
        surprise = 0;
    }
    score->nis = tails_chi_square(surprise - 2 * log(2 * fabs(beyond)));
}

LANE_INLINE void update_split(gaussian_sum_work *w, size_t n, const split_rule *rule, double share)
{
    size_t size = group_size(n), each = rule->count / LANES * size;
    w->children.count = w->current.count * rule->count;
    for (size_t c = 0; c < w->current.count; c++) {
        broadcast(w->current.groups, size, c, w->held);
        mixture_split(n, w->held + 1, w->held[0][0], rule, share, w->children.groups + c * each,
                      w->scratch);
    }
}

LANE_INLINE void update_merge(gaussian_sum_work *w, size_t n, const split_rule *rule)
{
    size_t size = group_size(n), each = rule->count / LANES;
    for (size_t c = 0; c < w->current.count; c++) {
        lane *parent = w->current.groups + c / LANES * size;
        lane *law = w->current.count == 1 ? parent + 1 : w->held;
        double weight =
            mixture_merge(n, w->children.groups + c * each * size, each, law, w->scratch);
        if (w->current.count == 1)
            return;
        parent[0][c % LANES] = weight;
        for (size_t i = 0; weight > 0 && i < system_law_size(n); i++)
            parent[1 + i][c % LANES] = law[i][0];
    }
}

LANE_INLINE reading_score update(gaussian_sum_work *w, size_t n, const double *y, size_t j,
                                 read_mode mode)
{
    const equation *e = w->eq->channels[j];
    bool apply = mode >= READ_UPDATE, may_split = e->split.count && mode != READ_INNOVATION;
    double share = may_split && e->noise_split ? e->share : 0;
    mixture *mix = &w->current;
    reading_score score = {READING_PREDICTED, NAN, NAN, NAN};
    lane innovation = {0}, weights = {0};
    for (size_t g = 0; g < groups_for(mix->count);) {
        if (share > 0 && mix == &w->current) {
            update_split(w, n, &e->split, share);
            mix = &w->children;
        }
        lane *group = mix->groups + g * group_size(n);
        reading r = update_reading(w, n, group, y, j, mix->count == 1, mode);
        if (w->fault->cause)
            return score;
        /* The first law stands for all in whether the reading's curve calls for a split. */
        if (may_split && mix == &w->current && g == 0 && !w->law->rank &&
            (share = r.valued[0] < 1 ? e->share
                                     : sigma_share(e, w->curve[packed_at(j, j)][0] /
                                                          (r.heavy[0] + w->eq->rounding[j]))) > 0)
            continue;
        lane weight = group[0] * r.valued;
        innovation += weight * r.v;
        weights += weight;
        bool seen = score.kind == READING_DIFFUSE;
        if (w->law->rank && (g == 0 || seen) && update_diffuse(w, n, group, &r, apply, seen))
            score.kind = READING_DIFFUSE;
        else if (mode != READ_INNOVATION)
            update_group(w, n, group, &r, apply,
                         mode != READ_LOGLIK && (mix->count > 1 || w->eq->read_tails.count > 1),
                         &w->evidence[g]);
        g++;
    }
    double total = lane_sum(weights);
    if (score.kind == READING_DIFFUSE && apply) {
        w->law->rank = w->one.rank;
        memcpy(w->law->A, w->one.A, w->one.rank * n * sizeof *w->one.A);
    } else if (score.kind != READING_DIFFUSE && !(total > 0)) {
        return (reading_score){READING_NO_VALUE, NAN, NAN, NAN};
    } else if (score.kind != READING_DIFFUSE) {
        score.innovation = lane_sum(innovation) / total;
        if (mode != READ_INNOVATION)
            update_weights(w, n, mix, mode, &score);
    }
    if (apply && mix != &w->current)
        update_merge(w, n, &e->split);
    return score;
}
