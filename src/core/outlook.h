/* How likely a stored prompt is to be asked for again, learnt from how prompts of its kind fared.
 *
 * Time is counted in the store's revisions. A prompt's worth is the most returns that it can be
 * expected to bring for each unit of time that it is kept, given that it has waited so long. That
 * is for each byte too, since a return saves as much as the prompt takes. */
#ifndef KVK_CORE_OUTLOOK_H
#define KVK_CORE_OUTLOOK_H

#include "kvkeep.h"

enum {
    MOST_TURNS = 4,
    TURN_GROUPS = 4, /* 0, 1, 2 or 3, and more earlier turns */
    SIZE_GROUPS = 24,
    PROMPT_KINDS = TURN_GROUPS * SIZE_GROUPS,
    AGES = 64 /* two for each doubling */
};

typedef struct prompt_kind {
    uint8_t turns; /* of its conversation before it, up to MOST_TURNS */
    uint8_t size;  /* 0 if it was only resumed; or 1 + the bits in its count of new tokens */
} prompt_kind;

/* The kind of a prompt that adds tokens after so many turns. */
prompt_kind kind_of_save(unsigned turns, int64_t added);

/* What a prompt of this kind becomes when it is asked for again. */
prompt_kind kind_after_return(prompt_kind before);

/* Below PROMPT_KINDS. Kinds with one number are counted together. */
size_t kind_number(prompt_kind kind);

/* How many prompts of a kind there were, and how many came back after each time. */
typedef struct return_counts {
    uint16_t prompts;
    uint16_t returns[AGES];
} return_counts;

/* Old counts fade as new ones come, so that a change of traffic is followed. */
void counts_add_prompt(return_counts *counts);
void counts_remove_prompt(return_counts *counts);
void counts_add_return(return_counts *counts, int64_t age);

/* A kind that has been seen little is taken to be like others of its turn, and those like all. */
typedef struct outlook {
    return_counts kinds[PROMPT_KINDS];
    double by_turn[TURN_GROUPS][AGES]; /* the share of prompts that come back at each age */
    unsigned returns;
} outlook;

/* Works the rest out from `kinds`. */
void outlook_complete(outlook *learnt);

/* 0 for all, until something has come back. */
double outlook_worth(const outlook *learnt, size_t kind, int64_t age);

/* Whether enough is known to prefer an older prompt to a newer one of its kind. */
bool outlook_is_sure(const outlook *learnt);

#endif
