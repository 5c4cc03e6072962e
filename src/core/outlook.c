#include "core/outlook.h"

#include <math.h>

/* So many prompts of a kind weigh as much as what is assumed of it. */
#define EVIDENCE 32
#define FADE_AT 4096

static unsigned bits_in(uint64_t number)
{
    return number == 0 ? 0 : 64 - (unsigned)__builtin_clzll(number);
}

prompt_kind kind_of_save(unsigned turns, int64_t added)
{
    unsigned size = 1 + bits_in((uint64_t)added);
    return (prompt_kind){(uint8_t)turns, (uint8_t)(size < SIZE_GROUPS ? size : SIZE_GROUPS - 1)};
}

prompt_kind kind_after_return(prompt_kind before)
{
    return (prompt_kind){(uint8_t)(before.turns < MOST_TURNS ? before.turns + 1 : MOST_TURNS), 0};
}

size_t kind_number(prompt_kind kind)
{
    return bits_in(kind.turns) % TURN_GROUPS * SIZE_GROUPS + kind.size % SIZE_GROUPS;
}

static size_t age_number(int64_t age)
{
    double number = 2 * log2((double)(age > 0 ? age : 0) + 1);
    return number < AGES ? (size_t)number : AGES - 1;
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

/* Adds up `count` kinds, and gives how many prompts they had. */
static double sum_kinds(const return_counts *kinds, size_t count, double *returns)
{
    double prompts = 0, all_returns = 0;
    memset(returns, 0, AGES * sizeof *returns);
    for (size_t i = 0; i < AGES; i++) {
        for (size_t kind = 0; kind < count; kind++)
            returns[i] += kinds[kind].returns[i];
        all_returns += returns[i];
    }
    for (size_t kind = 0; kind < count; kind++)
        prompts += kinds[kind].prompts;
    /* Prompts that were counted before the counts faded can still come back. */
    return fmax(prompts, all_returns);
}

static void estimate(const return_counts *kinds, size_t count, const double *assumed,
                     double *shares)
{
    double prompts = sum_kinds(kinds, count, shares);
    for (size_t i = 0; i < AGES; i++)
        shares[i] = (shares[i] + EVIDENCE * assumed[i]) / (prompts + EVIDENCE);
}

void outlook_complete(outlook *learnt)
{
    double all[AGES];
    double prompts = sum_kinds(learnt->kinds, PROMPT_KINDS, all);
    learnt->returns = 0;
    /* One return is assumed at each age, which alone would make the older prompt worth less. */
    for (size_t i = 0; i < AGES; i++) {
        learnt->returns += (unsigned)all[i];
        all[i] = (all[i] + 1) / (prompts + 2 * AGES);
    }
    for (size_t turn = 0; turn < TURN_GROUPS; turn++)
        estimate(&learnt->kinds[turn * SIZE_GROUPS], SIZE_GROUPS, all, learnt->by_turn[turn]);
}

/* A few returns do not tell when prompts come back, so the wait is taken to grow with the age. One
 * that has come back is taken to be no less likely to than one that has not. */
static double rough_worth(const outlook *learnt, size_t kind, int64_t age)
{
    double chance = 0;
    for (size_t turn = 0; turn <= kind / SIZE_GROUPS && learnt->returns > 0; turn++) {
        double by_age[AGES], returns = 0;
        double prompts = sum_kinds(&learnt->kinds[turn * SIZE_GROUPS], SIZE_GROUPS, by_age);
        for (size_t i = 0; i < AGES; i++)
            returns += by_age[i];
        chance = fmax(chance, (returns + 1) / (prompts + 2));
    }
    return chance / (double)(age + 1);
}

double outlook_worth(const outlook *learnt, size_t kind, int64_t age)
{
    if (!outlook_is_sure(learnt))
        return rough_worth(learnt, kind, age);
    double shares[AGES];
    estimate(&learnt->kinds[kind], 1, learnt->by_turn[kind / SIZE_GROUPS], shares);
    double waiting = 1, length = M_SQRT2 - 1, returns = 0, kept = 0, best = 0;
    for (size_t i = 0, first = age_number(age); i < AGES; i++) {
        if (i >= first) {
            returns += shares[i];
            kept += (waiting - shares[i] / 2) * length;
            best = fmax(best, returns / kept);
        }
        waiting -= shares[i];
        length *= M_SQRT2;
    }
    return best;
}

bool outlook_is_sure(const outlook *learnt)
{
    return learnt->returns >= EVIDENCE;
}
