/* A weighted sum of Gaussian laws, side by side in SIMD lanes.
 *
 * A group holds LANES of them: the weight, the mean, then the packed factor U D U'. Every lane
 * holds a valid law, even where its weight is 0. A lone law fills its group with copies. */
#pragma once

#include "core/linalg/ud.h"
#include "core/model/system.h"
#include "core/nonlinear/rules.h"

/* A state whose variance, given some others, is below this share of its own depends on them. */
#define MIXTURE_DEPENDENT 1e-12

typedef struct {
    size_t count; /* 1, or a multiple of RULE_WIDTH */
    lane *groups;
} mixture;

LANE_INLINE size_t group_size(size_t n)
{
    return 1 + system_law_size(n);
}

LANE_INLINE size_t groups_for(size_t count)
{
    return (count + LANES - 1) / LANES;
}

LANE_INLINE lane lane_larger(lane a, lane b)
{
    return lane_select(a > b, a, b);
}

/* Copies entry `which` of an array of groups, each of `size`, into every lane. */
LANE_INLINE void broadcast(const lane *groups, size_t size, size_t which, lane *restrict to)
{
    const double *from = (const double *)(groups + which / LANES * size) + which % LANES;
    for (size_t i = 0; i < size; i++)
        to[i] = lane_of(from[i * LANES]);
}

LANE_INLINE void mixture_set(mixture *mix, size_t n, const double *law)
{
    mix->count = 1;
    mix->groups[0] = (lane){1};
    for (size_t i = 0; i < system_law_size(n); i++)
        mix->groups[1 + i] = lane_of(law[i]);
}

LANE_INLINE lane covariance_at(size_t n, const lane *ud, size_t i, size_t j)
{
    size_t low = i < j ? i : j, high = i < j ? j : i;
    lane sum = ud[packed_at(high, high)];
    if (low < high)
        sum *= ud[packed_at(low, high)];
    for (size_t k = high + 1; k < n; k++)
        sum += ud[packed_at(low, k)] * ud[packed_at(high, k)] * ud[packed_at(k, k)];
    return sum;
}

/* Writes the law, which is the same in every lane, as the rule's nodes. Between them they have its
 * mean and covariance, and their means carry `share` of its variance in the rule's states.
 * work holds n x n and a packed matrix. */
LANE_INLINE void mixture_split(size_t n, const lane *restrict law, double weight,
                               const split_rule *rule, double share, lane *restrict nodes,
                               lane *restrict work)
{
    const lane *ud = law + n;
    lane *P = work, *columns = P + packed_size(n); /* of a Cholesky factor that has those first */
    size_t k = rule->states.count, size = group_size(n);
    for (size_t j = 0; j < n; j++)
        for (size_t i = 0; i <= j; i++)
            P[packed_at(i, j)] = covariance_at(n, ud, i, j);
    for (size_t a = 0; a < k; a++) {
        size_t s = rule->states.index[a];
        lane *column = columns + a * n;
        for (size_t i = 0; i < n; i++) {
            column[i] = P[packed_either(i, s)];
            for (size_t b = 0; b < a; b++)
                column[i] -= columns[b * n + i] * columns[b * n + s];
        }
        lane scale = lane_where(column[s] > MIXTURE_DEPENDENT * P[packed_at(s, s)],
                                lane_sqrt(lane_invert(column[s])));
        for (size_t i = 0; i < n; i++)
            column[i] *= scale;
    }
    for (size_t a = 0; a < k; a++)
        for (size_t j = 0; j < n; j++)
            for (size_t i = 0; i <= j; i++)
                P[packed_at(i, j)] -= share * columns[a * n + i] * columns[a * n + j];
    ud_factor(n, P, nodes + 1 + n, false);

    double reach = sqrt(share);
    for (size_t g = 0; g < rule->count / LANES; g++) {
        lane *node = nodes + g * size;
        node[0] = weight * ((const lane *)rule->weight)[g];
        for (size_t i = 0; i < n; i++) {
            lane shift = {0};
            for (size_t a = 0; a < k; a++)
                shift += columns[a * n + i] * ((const lane *)(rule->at + a * rule->count))[g];
            node[1 + i] = law[i] + reach * shift;
        }
        for (size_t i = 1 + n; g && i < size; i++)
            node[i] = nodes[i];
    }
}

/* The law with the moments of `count` groups, in every lane. Returns their weight; if that is 0,
 * the law is left as it was. work holds a packed matrix and n. */
LANE_INLINE double mixture_merge(size_t n, const lane *groups, size_t count, lane *restrict law,
                                 lane *restrict work)
{
    const lane *end = groups + count * group_size(n);
    lane *P = work, *apart = P + packed_size(n), weights = {0};
    for (const lane *g = groups; g < end; g += group_size(n))
        weights += g[0];
    double total = lane_sum(weights), inverse = 1 / total;
    if (!(total > 0))
        return 0;
    for (size_t i = 0; i < n; i++) {
        lane sum = {0};
        for (const lane *g = groups; g < end; g += group_size(n))
            sum += lane_where(g[0] > 0, g[0] * g[1 + i]);
        law[i] = lane_of(lane_sum(sum) * inverse);
    }
    for (const lane *g = groups; g < end; g += group_size(n))
        for (size_t j = 0; j < n; j++) {
            apart[j] = g[1 + j] - law[j];
            for (size_t i = 0; i <= j; i++) {
                lane part = g[0] * (covariance_at(n, g + 1 + n, i, j) + apart[i] * apart[j]);
                P[packed_at(i, j)] =
                    lane_where(g[0] > 0, part) + (g == groups ? (lane){0} : P[packed_at(i, j)]);
            }
        }
    for (size_t i = 0; i < packed_size(n); i++)
        P[i] = lane_of(lane_sum(P[i]) * inverse);
    ud_factor(n, P, law + n, false);
    return total;
}
