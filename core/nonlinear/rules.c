#include "core/nonlinear/rules.h"

#include <math.h>

#include "core/base/memory.h"

/* Gauss-Hermite rules. */
typedef struct {
    size_t count;
    double at[RULE_WIDTH], weight[RULE_WIDTH];
} hermite;

static const hermite three = {
    3, {0, -1.7320508075688772, 1.7320508075688772}, {2. / 3, 1. / 6, 1. / 6}};
static const hermite five = {
    5,
    {0, -1.355626179974266, 1.355626179974266, -2.8569700138728056, 2.8569700138728056},
    {8. / 15, 0.22207592200561266, 0.22207592200561266, 0.011257411327720693,
     0.011257411327720693}};
static const hermite eight = {
    8,
    {-0.5390798113513751, 0.5390798113513751, -1.636519042435108, 1.636519042435108,
     -2.8024858612875416, 2.8024858612875416, -4.1445471861258945, 4.1445471861258945},
    {0.3730122576790775, 0.3730122576790775, 0.11723990766175905, 0.11723990766175905,
     0.009635220120788263, 0.009635220120788263, 0.00011261453837536762, 0.00011261453837536762}};

static state_list list_of(uint64_t states, arena *pool)
{
    state_list list = {0, arena_alloc(pool, (size_t)__builtin_popcountll(states), sizeof(size_t))};
    for (; states; states &= states - 1)
        list.index[list.count++] = (size_t)__builtin_ctzll(states);
    return list;
}

sigma_rule rule_of_points(uint64_t states, bool fine, arena *pool)
{
    sigma_rule rule = {.states = list_of(states, pool)};
    size_t k = rule.states.count;
    bool lone = fine && k == 1;
    double c = fmax(3, (double)k);
    rule.count = lone ? five.count : 2 * k + 1;
    rule.points = arena_alloc(pool, rule.count, sizeof *rule.points);
    rule.points[0].weight = lone ? five.weight[0] : 1 - (double)k / c;
    for (size_t p = 1; p < rule.count; p++)
        rule.points[p] =
            lone ? (struct sigma_point){0, five.at[p], five.weight[p]}
                 : (struct sigma_point){(p - 1) / 2, p % 2 ? -sqrt(c) : sqrt(c), 0.5 / c};
    return rule;
}

static split_rule empty_rule(uint64_t states, size_t used, arena *pool)
{
    split_rule rule = {list_of(states, pool), memory_round_up(used, RULE_WIDTH), NULL, NULL};
    rule.weight = arena_alloc(pool, rule.count, sizeof(double));
    rule.at = arena_alloc(pool, rule.states.count * rule.count, sizeof(double));
    return rule;
}

static split_rule product_rule(uint64_t states, size_t k, const hermite *each, arena *pool)
{
    size_t used = 1;
    for (size_t a = 0; a < k; a++)
        used *= each->count;
    split_rule rule = empty_rule(states, used, pool);
    for (size_t i = 0; i < used; i++) {
        rule.weight[i] = 1;
        for (size_t a = 0, digits = i; a < k; a++, digits /= each->count) {
            rule.at[a * rule.count + i] = each->at[digits % each->count];
            rule.weight[i] *= each->weight[digits % each->count];
        }
    }
    return rule;
}

split_rule rule_for_noise(uint64_t states, arena *pool)
{
    size_t k = (size_t)__builtin_popcountll(states), used = RULE_WIDTH;
    if (k <= 3)
        return product_rule(states, k, k == 1 ? &eight : k == 2 ? &five : &three, pool);
    while (used < 2 * k)
        used *= 2;
    split_rule rule = empty_rule(states, used, pool);
    for (size_t i = 0; i < used; i++) {
        rule.weight[i] = 1 / (double)used;
        for (size_t a = 0; a < k; a++)
            rule.at[a * used + i] = __builtin_parityll(i & (2 * a + 1)) ? -1 : 1;
    }
    return rule;
}

split_rule rule_for_curve(uint64_t states, arena *pool)
{
    size_t k = (size_t)__builtin_popcountll(states);
    if (k == 1)
        return product_rule(states, k, &eight, pool);
    if (k == 0 || 2 * k + 1 > RULE_WIDTH)
        return (split_rule){0};
    split_rule rule = empty_rule(states, 2 * k + 1, pool);
    double c = (double)k + 1;
    rule.weight[2 * k] = 1 / c;
    for (size_t i = 0; i < 2 * k; i++) {
        rule.weight[i] = 0.5 / c;
        rule.at[i / 2 * rule.count + i] = i % 2 ? -sqrt(c) : sqrt(c);
    }
    return rule;
}
