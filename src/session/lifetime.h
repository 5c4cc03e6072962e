/* Creating, cloning and deleting sessions.
 *
 * A session's contents are its shape, rows, spans and checkpoints. Its name, metadata and
 * settings are its own, and stay when the contents are exchanged. */
#ifndef KVK_SESSION_LIFETIME_H
#define KVK_SESSION_LIFETIME_H

#include "session/use.h"
#include "storage/index/catalog.h"
#include "storage/index/header.h"

/* Files a new session with no contents, under a made-up name if `name` is NULL. */
kvk_status session_create(txn *in, const char *name, stored_session *session);

/* Gives a session with no contents those of `from`, sharing its blocks. `from` may have an id
 * of 0, and then is only a shape. The prefix index is left to the caller. */
kvk_status session_fill(txn *in, stored_session *to, const stored_session *from, arena *memory);

/* Deletes a session's contents, sound or not. */
kvk_status session_empty(txn *in, uint64_t id);

/* Loads the header and the listing of `session->id`. The listing's id is 0 unless the session
 * exists and surely has neither a name nor a pin. */
kvk_status session_find_unclaimed(txn *in, stored_session *session, listing *found);

typedef struct deletion {
    /* If not NULL, it is called after each session has gone, with the live bytes that this freed.
     */
    kvk_status (*deleted)(void *context, const char *name, uint64_t bytes);
    void *context;
    const uint64_t *spared; /* ids of displaced sessions that must stay */
    size_t spared_count;
} deletion;

/* Deletes the session with this name, sound or not, and then the sessions that its saves displaced,
 * except those that have been given a name or a pin. */
kvk_status session_delete_with(txn *in, const char *name, const deletion *how);

static inline kvk_status session_delete(txn *in, const char *name)
{
    return session_delete_with(in, name, &(deletion){0});
}

/* Puts a new session with no contents in the place of one, sound or not. What the old one displaced
 * stays, and will be deleted with the new one. */
kvk_status session_replace(txn *in, const char *name, stored_session *session);

#endif
