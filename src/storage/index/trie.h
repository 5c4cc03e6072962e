/* The prefix index: tries of token sequences, with a 32-bit word for each token.
 *
 * An edge leads from a node over TRIE_STEP words to another node. A terminal hangs on a node
 * with the fewer words that are left, and names a session. Sessions that begin alike share nodes,
 * so a search costs what the prompt is long, and a fork adds one terminal. Every node has a
 * terminal somewhere below it. */
#ifndef KVK_STORAGE_INDEX_TRIE_H
#define KVK_STORAGE_INDEX_TRIE_H

#include "core/shape.h"
#include "storage/env/table.h"

#define TRIE_STEP 48

#define FAIL_INDEX() FAIL(KVK_DAMAGED, "the store's index of prefixes is damaged; repair the store")

/* Each model, scope and layout has a trie of each kind. */
typedef enum trie_kind {
    TRIE_FRONTS, /* a terminal offers every position up to its own */
    TRIE_POINTS, /* a terminal offers its own position alone */
    TRIE_KINDS
} trie_kind;

/* Fills `words` for at most TRIE_STEP positions. */
typedef struct word_source {
    kvk_status (*read)(void *context, kvk_range positions, uint32_t *words);
    void *context;
} word_source;

/* Where an owner's terminal is. It is kept beside the headers, since a step may move it. */
typedef struct mark {
    int64_t position; /* 0 if there is none */
    key terminal;
} mark;

/* A terminal that a session or one of its checkpoints should have. */
typedef struct placing {
    const session_shape *shape;
    trie_kind kind;
    uint64_t session;
    uint64_t owner;
    int64_t position; /* 0 for none */
    word_source words;
} placing;

static inline key key_mark(uint64_t owner, trie_kind kind)
{
    return key_lane(KIND_HEADER, owner, (uint8_t)(UINT8_MAX - kind));
}

static inline bool key_is_mark(const key *name)
{
    return name->size == KEY_ID_END + 1 && name->bytes[0] == KIND_HEADER &&
           name->bytes[KEY_ID_END] > UINT8_MAX - TRIE_KINDS;
}

kvk_status mark_get(txn *in, uint64_t owner, trie_kind kind, mark *found);

/* Adds, moves or removes a terminal. The search starts from the owner's mark, or else from the
 * session's; the words before `unchanged` are still those that led there. */
kvk_status trie_place(txn *in, const placing *wanted, int64_t unchanged);

/* Removes an owner's terminals, as far as they can be read. */
kvk_status trie_remove(txn *in, uint64_t owner);

/* Removes every node, terminal and mark. */
kvk_status trie_clear(txn *in);

/* Checks that a terminal is just where it should be. */
kvk_status trie_check(txn *in, const placing *wanted);

/* Checks every node, and that there are this many terminals. */
kvk_status trie_check_all(txn *in, uint64_t terminals);

typedef struct trie_query {
    uint64_t identity;      /* of the model and the scope */
    const uint64_t *layout; /* the checksum of the only one to accept, or NULL */
    trie_kind kind;
    word_source words;
    int64_t count;
    const uint64_t *skipped; /* sessions whose terminals do not count */
    size_t skipped_count;
} trie_query;

/* What a search found. */
typedef struct trie_match {
    bool known;       /* there is such a trie */
    int64_t agreed;   /* how many words some path shares with the prompt */
    int64_t position; /* the highest that is offered; 0 for none */
    uint64_t session;
} trie_match;

kvk_status trie_search(txn *in, const trie_query *query, trie_match *found);

#endif
