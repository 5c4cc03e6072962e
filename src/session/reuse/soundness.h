/* Checking that a stored prefix can be read, and taking those that cannot out of the index.
 *
 * Many sessions may share one damaged block, and the index would go on proposing them in place of
 * the copy that a save has made. So that save withdraws them. */
#ifndef KVK_SESSION_REUSE_SOUNDNESS_H
#define KVK_SESSION_REUSE_SOUNDNESS_H

#include "session/reuse/match.h"

/* Checks all that an engine would read of a session, on the snapshot's threads. */
kvk_status soundness_check(const kvk_session *session);

/* What a save has learnt. Set `finite_only`, and zero the rest. */
typedef struct inspector {
    bool finite_only;
    struct {
        size_t lane;
        kvk_range rows;
    } flaw; /* the latest, which the next candidate probably shares */
    struct {
        uint64_t session;
        int64_t epoch, position;
    } sound; /* the latest, so that planning again does not read it again */
} inspector;

/* Checks a candidate on this thread. Its full layers are known to be sound before `from`. */
kvk_status inspect_candidate(txn *in, inspector *self, const match *candidate, int64_t from);

/* Withdraws the damaged sessions that the index offers to a prompt, up to the first that is sound.
 * One that has no name and no pin is of no further use, and is deleted. *may_follow says
 * that the sound one has all of the prompt, so that damage may lie further on. */
kvk_status withdraw_damaged(txn *in, inspector *self, const kvk_prompt *prompt, uint64_t spared,
                            bool *may_follow);

#endif
