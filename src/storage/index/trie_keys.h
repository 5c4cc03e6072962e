/* The keys of the prefix index, shared by the files that write, search and check it.
 *
 * After its node, a key has a 1 and a word for each token. A terminal's then has a 0 and its
 * owner. So keys sort as their words do, and a terminal comes before all that continue it. */
#ifndef KVK_STORAGE_INDEX_TRIE_KEYS_H
#define KVK_STORAGE_INDEX_TRIE_KEYS_H

#include "storage/index/trie.h"

#define WORD_BYTES 5
#define EDGE_KEY_BYTES (KEY_ID_END + TRIE_STEP * WORD_BYTES)

/* Roots hang on node 0. This is the prefix of those for one model and scope. */
static inline key key_roots(uint64_t identity, trie_kind kind)
{
    key name = key_id(KIND_EDGE, 0);
    key_add_number(&name, identity, 8);
    key_add_number(&name, kind, 1);
    return name;
}

static inline key key_words(uint64_t node, const uint32_t *words, size_t count)
{
    key name = key_id(KIND_EDGE, node);
    for (size_t i = 0; i < count; i++)
        key_add_number(&name, (uint64_t)1 << 32U | words[i], WORD_BYTES);
    return name;
}

static inline uint64_t key_node(const key *name)
{
    return key_number(name, 1);
}

static inline bool key_is_terminal(const key *name)
{
    return key_node(name) != 0 && name->size != EDGE_KEY_BYTES;
}

/* An edge's value is the node that it leads to, and a terminal's is its session. */
static inline kvk_status trie_value(const key *name, slice value, uint64_t *id)
{
    if (!unseal_into(name, value, id, sizeof *id) || *id == 0 ||
        (!key_is_terminal(name) && *id <= key_node(name)))
        return FAIL_INDEX();
    return KVK_OK;
}

/* The key of the edge that leads to a node. */
kvk_status node_edge(txn *in, uint64_t node, key *edge);

/* Follows a placing's words from `node`, which is `depth` of them deep, or from the root if
 * that is 0, and gives the terminal's key. Missing nodes are made, or else are damage. */
kvk_status trie_descend(txn *in, const placing *wanted, uint64_t node, int64_t depth, bool make,
                        key *terminal);

#endif
