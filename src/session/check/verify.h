/* The two halves of kvk_verify(): each session, and the store's bookkeeping. */
#ifndef KVK_SESSION_CHECK_VERIFY_H
#define KVK_SESSION_CHECK_VERIFY_H

#include "session/check/sound_rows.h"
#include "storage/index/header.h"

/* What is wrong with one session. */
typedef struct damage {
    bool unreadable; /* its name, header or shape */
    bool metadata, spans, state;
    uint64_t checkpoints; /* a bit for each that is damaged; all of them if their list is */
    int64_t sound_end;    /* every position before this one is sound */
} damage;

typedef struct verifier {
    txn *in;
    kvk_verify_options options;
    uint64_t done, total;
    sound_rows *known; /* or NULL */
    uint64_t problems;
    error_message first;
    damage damage; /* of the session that was checked last */
} verifier;

/* Reports KVK_DAMAGED as a problem, with the thread's message, and goes on. Other failures
 * are returned. `name` is the session's, or NULL. */
kvk_status verifier_note(verifier *work, const char *name, kvk_status status);

/* Checks reference counts and totals, and that every record has an owner. */
kvk_status verify_bookkeeping(verifier *work);

/* KVK_NOT_FOUND if there is no such session. */
kvk_status verify_session(verifier *work, const char *name, arena *memory);

#endif
