/* Rows do not say what they were computed after. If what this process was building on has left the
 * store, its next rows would pass for an exact prefix. So it remembers what it built on. */
#ifndef KVK_SESSION_WRITE_CONTINUITY_H
#define KVK_SESSION_WRITE_CONTINUITY_H

#include "session/write/plan.h"

/* For an append that says nothing of where it starts. If its session is short of where this process
 * left it, the rows are inexact. It also applies KVK_CONTINUE. */
kvk_status continuity_check(txn *in, update_plan *plan);

/* Notes where a change has left a session, which may be NULL: before the commit, and after it. */
kvk_status continuity_reserve(env *shared, const char *session);
void continuity_note(env *shared, const char *session, int64_t position);

/* This process has removed or renamed a session on purpose. */
void continuity_forget(env *shared, const char *session);
void continuity_move(env *shared, const char *from, const char *to);

/* Notes that a prompt's first `position` tokens were inexact, and have left the store. */
kvk_status continuity_lose_base(env *shared, const kvk_prompt *prompt, int64_t position,
                                int64_t inexact_from);

/* From where a save of all of a prompt is inexact for that reason, or KVK_UNSET. With `saved`, that
 * has been stored. */
int64_t continuity_lost_base(env *shared, const kvk_prompt *prompt, bool saved);

#endif
