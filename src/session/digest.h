/* The digest that stands in for the token ids that a window has dropped. It is a chain over all
 * positions up to the end of the last gap, so it does not depend on how they were appended. */
#ifndef KVK_SESSION_DIGEST_H
#define KVK_SESSION_DIGEST_H

#include "storage/index/header.h"

/* Follows a rewind, which has set the session's extent. */
void digest_rewind(stored_session *session);

/* Takes in the ids that go on the way from the session's extent to `after`. It runs once the
 * update's spans are stored, and before its rows are. */
kvk_status digest_advance(txn *in, stored_session *session, const extent *after,
                          const kvk_update *update);

#endif
