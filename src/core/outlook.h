/* How likely a stored prompt is to be asked for again, learnt from how prompts of its kind fared.
 *
 * An age is the number of resumes that the store has served meanwhile. A prompt's worth is the most
 * returns that it can be expected to bring for each resume through which it is kept, given that it
 * has waited so long. That is for each byte too, since a return saves as much as the prompt takes.
 */
#ifndef KVK_CORE_OUTLOOK_H
#define KVK_CORE_OUTLOOK_H

#include "kvkeep.h"

enum {
    MOST_TURNS = 4,
    TURN_GROUPS = 4, /* 0, 1, 2 or 3, and more earlier turns */
    SIZE_GROUPS = 20,
    WAIT_GROUPS = 8,
    PROMPT_KINDS = TURN_GROUPS * SIZE_GROUPS * WAIT_GROUPS,
    AGES = 48 /* two for each doubling */
};

typedef struct prompt_kind {
    uint8_t turns; /* of its conversation before it, up to MOST_TURNS */
    uint8_t size;  /* the bits in its count of new tokens, so 0 if it was only resumed */
    uint8_t wait;  /* half the bits in the age at which the turn before it came back */
} prompt_kind;

/* What a prompt of this kind becomes when it is asked for again at an age. */
prompt_kind kind_after_return(prompt_kind before, int64_t age);

/* And when it then adds tokens. A first turn starts from zeros. */
prompt_kind kind_after_save(prompt_kind before, int64_t added);

/* Below PROMPT_KINDS. Kinds with one number are counted together. */
size_t kind_number(prompt_kind kind);

/* How many prompts of a kind there were, and how many came back at each age. */
typedef struct return_counts {
    uint16_t prompts;
    uint16_t returns[AGES];
} return_counts;

/* Old counts fade as new ones come, so that a change of traffic is followed. */
void counts_add_prompt(return_counts *counts);
void counts_remove_prompt(return_counts *counts);
void counts_add_return(return_counts *counts, int64_t age);

typedef struct return_sums {
    uint32_t prompts, all_returns;
    uint32_t returns[AGES];
} return_sums;

/* Start from zeros. */
typedef struct outlook {
    return_counts kinds[PROMPT_KINDS];
    return_sums by_size[TURN_GROUPS * SIZE_GROUPS], by_turn[TURN_GROUPS], all;
} outlook;

void outlook_add(outlook *learnt, size_t kind, const return_counts *counts);

/* 0 for all, until something has come back. */
double outlook_worth(const outlook *learnt, size_t kind, int64_t age);

/* Whether enough is known to prefer an older prompt to a newer one of its kind. */
bool outlook_is_sure(const outlook *learnt);

#endif
