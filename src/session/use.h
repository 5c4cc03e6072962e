/* How and when a session was last used, which decides what is evicted (space/victims.c). */
#ifndef KVK_SESSION_USE_H
#define KVK_SESSION_USE_H

#include "core/outlook.h"
#include "storage/index/catalog.h"
#include "storage/index/header.h"

/* A header's flags hold this above their lowest 8 bits. */
typedef struct last_use {
    uint16_t list; /* that it was last filed in */
    bool has_kind; /* it was saved or resumed, and not only appended to */
    prompt_kind kind;
    uint32_t fingerprint; /* of its prompt; 0 if its return is not to be counted */
} last_use;

last_use use_of(const header_fields *header);
void use_set(header_fields *header, last_use use);

/* The order of use has a list for the named and one for the unnamed sessions of each kind. */
enum {
    LIST_UNSORTED, /* of format 1, or made by a repair */
    LIST_KEPT,     /* pinned or unreadable */
    LIST_NO_KIND,
    LIST_KINDS = LIST_NO_KIND + 2,
    LIST_COUNT = LIST_KINDS + 2 * PROMPT_KINDS
};

static inline bool list_is_named(size_t list)
{
    return list % 2 != 0;
}

static inline size_t list_kind(size_t list)
{
    return (list - LIST_KINDS) / 2;
}

/* The list that a session belongs in. */
uint16_t use_list(const header_fields *header);

/* Whether a prompt that has so many of a session's tokens uses it. An opening that all prompts
 * share must not keep an abandoned session. */
static inline bool use_covers(const stored_session *session, int64_t tokens)
{
    return 2 * tokens > session->extent.position;
}

/* Writes a session's header with a new revision, or only as used just now. */
kvk_status session_touch(txn *in, stored_session *changed);
kvk_status session_use(txn *in, stored_session *used);

/* Writes its header as it is, and moves it to its exact place in the order of use. */
kvk_status session_file(txn *in, stored_session *session);

/* Writes what this process's resumes have left pending. No session may be loaded yet. */
kvk_status uses_flush(txn *in);

/* The same in transactions of their own, until none is left. */
kvk_status uses_commit(const kvk_store *store);

#endif
