/* Which session's saves displaced which unnamed ones.
 *
 * A link is filed under both sessions, so that deleting either finds it with one seek, and a repair
 * can make one half from the other. */
#ifndef KVK_STORAGE_INDEX_LINKS_H
#define KVK_STORAGE_INDEX_LINKS_H

#include "core/ids.h"
#include "storage/env/table.h"

typedef struct session_link {
    uint64_t owner;
    uint64_t displaced;
} session_link;

/* Reads the half that a scan is at. False if it is damaged. */
bool link_parse(const scan *at, session_link *found);

static inline bool link_is_between(const session_link *link, const id_list *sessions)
{
    return ids_count(sessions, link->owner) > 0 && ids_count(sessions, link->displaced) > 0;
}

kvk_status link_add(txn *in, uint64_t owner, uint64_t displaced);

/* Whether another session's save displaced this one. */
kvk_status link_is_displaced(txn *in, uint64_t session, bool *displaced);

/* Removes a session's links, and adds those that it displaced to a list. */
kvk_status links_remove(txn *in, uint64_t session, id_list *displaced);

/* Completes each link between these sorted sessions that has a sound half. */
kvk_status links_mend(txn *in, const id_list *sessions);

#endif
