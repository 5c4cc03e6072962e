/* Verifying the prefix index. */
#include "storage/index/trie_keys.h"

kvk_status trie_check(txn *in, const placing *wanted)
{
    mark found;
    TRY(mark_get(in, wanted->owner, wanted->kind, &found));
    if (found.position != wanted->position)
        return FAIL_INDEX();
    if (found.position == 0)
        return KVK_OK;
    key terminal;
    slice value;
    uint64_t session = 0;
    TRY(trie_descend(in, wanted, 0, 0, false, &terminal));
    TRY(table_get(in, &terminal, &value));
    TRY(trie_value(&terminal, value, &session));
    return keys_equal(&terminal, &found.terminal) && session == wanted->session ? KVK_OK
                                                                                : FAIL_INDEX();
}

static kvk_status edge_check(txn *in, const key *edge, uint64_t node)
{
    key back;
    key children = key_id(KIND_EDGE, node);
    scan at;
    TRY(node_edge(in, node, &back));
    TRY(scan_begin(in, &at, &children));
    return keys_equal(&back, edge) && at.value.data ? KVK_OK : FAIL_INDEX();
}

kvk_status trie_check_all(txn *in, uint64_t terminals)
{
    const key edges = key_kind(KIND_EDGE);
    const key nodes = key_kind(KIND_NODE);
    uint64_t unmatched = 0;
    scan at;
    TRY(scan_begin(in, &at, &edges));
    while (at.value.data) {
        uint64_t id = 0;
        TRY(trie_value(&at.key, at.value, &id));
        if (key_is_terminal(&at.key)) {
            terminals--;
        } else {
            TRY(edge_check(in, &at.key, id));
            unmatched++;
        }
        TRY(scan_next(in, &at));
    }
    TRY(scan_begin(in, &at, &nodes));
    for (; at.value.data; unmatched--)
        TRY(scan_next(in, &at));
    return terminals == 0 && unmatched == 0 ? KVK_OK : FAIL_INDEX();
}
