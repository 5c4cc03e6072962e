#include "core/outlook.h"

#include <math.h>

/* So many prompts of a group weigh as much as what is assumed of it. */
#define EVIDENCE 16
#define FADE_AT 4096

static unsigned bits_in(int64_t number)
{
    return number <= 0 ? 0 : 64 - (unsigned)__builtin_clzll((uint64_t)number);
}

static uint8_t at_most(unsigned number, unsigned limit)
{
    return (uint8_t)(number < limit ? number : limit);
}

prompt_kind kind_after_return(prompt_kind before, int64_t age)
{
    return (prompt_kind){.turns = at_most(before.turns + 1U, MOST_TURNS),
                         .wait = at_most(bits_in(age) / 2, WAIT_GROUPS - 1)};
}

prompt_kind kind_after_save(prompt_kind before, int64_t added)
{
    before.size = at_most(bits_in(added), SIZE_GROUPS - 1);
    return before;
}

size_t kind_number(prompt_kind kind)
{
    size_t by_size = bits_in(kind.turns) % TURN_GROUPS * SIZE_GROUPS + kind.size % SIZE_GROUPS;
    return by_size * WAIT_GROUPS + kind.wait % WAIT_GROUPS;
}

static size_t age_number(int64_t age)
{
    return at_most((unsigned)(2 * log2((double)(age > 0 ? age : 0) + 1)), AGES - 1);
}

static void fade(return_counts *counts)
{
    counts->prompts /= 2;
    for (size_t i = 0; i < AGES; i++)
        counts->returns[i] /= 2;
}

void counts_add_prompt(return_counts *counts)
{
    if (++counts->prompts >= FADE_AT)
        fade(counts);
}

void counts_remove_prompt(return_counts *counts)
{
    if (counts->prompts > 0)
        counts->prompts--;
}

void counts_add_return(return_counts *counts, int64_t age)
{
    if (++counts->returns[age_number(age)] >= FADE_AT)
        fade(counts);
}

static void sums_add(return_sums *sums, const return_counts *counts)
{
    uint32_t returns = 0;
    for (size_t i = 0; i < AGES; i++) {
        sums->returns[i] += counts->returns[i];
        returns += counts->returns[i];
    }
    sums->all_returns += returns;
    /* Prompts that were counted before the counts faded can still come back. */
    sums->prompts += counts->prompts > returns ? counts->prompts : returns;
}

void outlook_add(outlook *learnt, size_t kind, const return_counts *counts)
{
    learnt->kinds[kind] = *counts;
    sums_add(&learnt->by_size[kind / WAIT_GROUPS], counts);
    sums_add(&learnt->by_turn[kind / WAIT_GROUPS / SIZE_GROUPS], counts);
    sums_add(&learnt->all, counts);
}

bool outlook_is_sure(const outlook *learnt)
{
    return learnt->all.all_returns >= 2 * EVIDENCE;
}

/* A few returns do not tell when prompts come back, so the wait is taken to grow with the age. One
 * that has come back is taken to be no less likely to than one that has not. */
static double rough_worth(const outlook *learnt, size_t turn, int64_t age)
{
    double chance = 0;
    for (const return_sums *at = learnt->by_turn; at <= learnt->by_turn + turn; at++)
        chance = fmax(chance, (at->all_returns + 1.0) / (at->prompts + 2.0));
    return learnt->all.all_returns > 0 ? chance / (double)(age + 1) : 0;
}

/* Moves the shares of prompts that come back at each age towards what a group has shown. A return
 * counts half for its own age, and half for the two beside it. */
static void refine(double *shares, const return_sums *group)
{
    const uint32_t *seen = group->returns;
    double weight = 1.0 / (group->prompts + EVIDENCE);
    for (size_t i = 0; i < AGES; i++) {
        uint32_t around = seen[i > 0 ? i - 1 : i] + 2 * seen[i] + seen[i + 1 < AGES ? i + 1 : i];
        shares[i] = (around / 4.0 + EVIDENCE * shares[i]) * weight;
    }
}

double outlook_worth(const outlook *learnt, size_t kind, int64_t age)
{
    size_t turn = kind / WAIT_GROUPS / SIZE_GROUPS;
    if (!outlook_is_sure(learnt))
        return rough_worth(learnt, turn, age);
    /* A kind that has been seen little is taken to be like its wider groups. Before all of them,
     * half of the prompts come back, evenly over the ages, which makes an older one worth less. */
    double shares[AGES];
    for (size_t i = 0; i < AGES; i++)
        shares[i] = 0.5 / AGES;
    return_sums own = {0};
    sums_add(&own, &learnt->kinds[kind]);
    refine(shares, &learnt->all);
    refine(shares, &learnt->by_turn[turn]);
    refine(shares, &learnt->by_size[kind / WAIT_GROUPS]);
    refine(shares, &own);

    double waiting = 1, length = M_SQRT2 - 1, returns = 0, kept = 0, best = 0;
    for (size_t i = 0, first = age_number(age); i < AGES; i++) {
        if (i >= first) {
            returns += shares[i];
            kept += (waiting - shares[i] / 2) * length;
            best = returns > best * kept ? returns / kept : best;
        }
        waiting -= shares[i];
        length *= M_SQRT2;
    }
    return best;
}
