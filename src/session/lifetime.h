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

/* Deletes the session with this name, sound or not. */
kvk_status session_delete(txn *in, const char *name);

#endif
