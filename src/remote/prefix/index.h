/* What pushes by name, deletions and the collector need of the index of prefixes. */
#ifndef KVR_REMOTE_PREFIX_INDEX_H
#define KVR_REMOTE_PREFIX_INDEX_H

#include "remote/bucket.h"
#include "remote/local/local.h"

#define KVR_INDEX "index/"

/* How many of a session's tokens others may reuse: its whole, exact front. */
int64_t kvr_reach(const kvk_session *head);

/* Indexes a session that was pushed by name, in place of `old`, which is zeroed if there was none.
 */
kvk_status kvr_index_pushed(const kvr_call *call, kvr_local *local, const kvr_manifest *old);

/* Call it once a session is deleted. It indexes anew those that were found through that one. */
kvk_status kvr_index_mend(const kvr_call *call, const char *session);

/* The same for one of the keys in that session's folder. */
kvk_status kvr_index_mend_entry(const kvr_call *call, const char *key);

/* Writes whatever keys a published session lacks. */
kvk_status kvr_index_renew(const kvr_call *call, const char *session);

/* Whether a key under KVR_INDEX still leads to a session. */
kvk_status kvr_index_in_use(const kvr_call *call, const char *key, bool *used);

#endif
