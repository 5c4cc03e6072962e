/* The two halves of kvk_verify(): each session, and the store's bookkeeping. */
#ifndef KVK_SESSION_VERIFY_H
#define KVK_SESSION_VERIFY_H

#include "storage/header.h"

typedef struct verifier {
    txn *in;
    kvk_verify_options options;
    uint64_t done, total;
    uint64_t problems;
    error_message first;
} verifier;

/* Reports KVK_DAMAGED as a problem, with the thread's message, and goes on. Other failures
 * are returned. `name` is the session's, or NULL. */
kvk_status verifier_note(verifier *work, const char *name, kvk_status status);

/* Checks reference counts and totals, and that every record has an owner. */
kvk_status verify_bookkeeping(verifier *work);

#endif
