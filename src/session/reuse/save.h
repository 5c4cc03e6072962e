/* What the files of a save share. save.c tells the path. */
#ifndef KVK_SESSION_REUSE_SAVE_H
#define KVK_SESSION_REUSE_SAVE_H

#include "session/reuse/base.h"
#include "session/reuse/soundness.h"
#include "session/use.h"
#include "session/write/plan.h"
#include "storage/env/ghosts.h"

typedef struct save {
    kvk_prompt prompt;
    kvk_base base;
    kvk_update rows; /* the tokens after the base, and all else that the caller gave */
    bool afresh;     /* an attempt has met damage, so this one takes nothing from the store */
    inspector inspector;
    arena memory;
    int64_t whole_count; /* of the prompt, before it was shortened to fit */
    ghost ghost;         /* the evicted prompt that this one continues, once it is found */

    /* What the latest plan found. */
    kvk_source stateless;   /* the caller's, for a prefix that has the state already */
    bool met_damage;        /* among the sessions that the index offers */
    bool damage_may_follow; /* past the prompt's end, which may be only a part of the resumed one */
    bool keeps_former;      /* what its session holds now is to stay within reach */
    bool only_visits;       /* it adds nothing of its own to another request's session */
    prompt_kind kind;
    bool goes_on; /* from a save of the same request */
} save;

/* Whether a cost that grows with the prompt is small beside the new rows. */
static inline bool save_is_large(const save *work)
{
    return work->rows.tokens * 64 >= work->prompt.count;
}

/* The longest sound prefix of the prompt that the rows may go on top of. With none, *prefix has
 * position 0 and only a shape. KVK_BASE_GONE if it would be shorter than the base. */
kvk_status save_find_prefix(txn *in, save *work, arena *memory, match *prefix);
kvk_status save_fail_base_gone(const save *work, const char *cause);

/* Chooses the session to write, for a plan that starts from the first `known` tokens. */
kvk_status save_choose_target(txn *in, save *work, int64_t known, update_plan *plan);

/* Keeps what the target holds now within reach, before the plan changes it. */
kvk_status save_keep_former(txn *in, const save *work, update_plan *plan);

/* Sets the kind for a plan whose target is chosen, and records it once that is applied. */
void save_find_kind(const txn *in, save *work, const update_plan *plan, int64_t known);
kvk_status save_note_kind(txn *in, const save *work, update_plan *plan);

#endif
