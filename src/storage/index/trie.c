/* Changing the prefix index. */
#include "storage/index/trie_keys.h"

#include "base/ranges.h"

static bool key_from(slice bytes, key *name)
{
    *name = key_empty(TABLE_PREFIXES);
    if (bytes.size <= KEY_ID_END || bytes.size >= KEY_CAPACITY || bytes.data[0] != KIND_EDGE)
        return false;
    name->size = bytes.size;
    memcpy(name->bytes, bytes.data, bytes.size);
    return true;
}

kvk_status mark_get(txn *in, uint64_t owner, trie_kind kind, mark *found)
{
    const size_t fixed = sizeof found->position;
    key name = key_mark(owner, kind);
    slice value;
    found->position = 0;
    TRY(table_get(in, &name, &value));
    if (!value.data)
        return KVK_OK;
    if (!unseal(&name, &value, fixed + KEY_CAPACITY) || value.size < fixed ||
        !key_from((slice){value.data + fixed, value.size - fixed}, &found->terminal) ||
        load_u64(value.data) - 1 >= KVK_MAX_MATCH || !key_is_terminal(&found->terminal))
        return FAIL_INDEX();
    found->position = (int64_t)load_u64(value.data);
    return KVK_OK;
}

static kvk_status mark_put(txn *in, const placing *placed, const key *terminal)
{
    key name = key_mark(placed->owner, placed->kind);
    uint8_t bytes[sizeof(uint64_t) + KEY_CAPACITY];
    byte_writer out = {bytes, 0};
    write_u64(&out, (uint64_t)placed->position);
    write_bytes(&out, terminal->bytes, terminal->size);
    TRY(table_put_sealed(in, terminal, &placed->session, sizeof placed->session));
    return table_put_sealed(in, &name, bytes, out.size);
}

kvk_status node_edge(txn *in, uint64_t node, key *edge)
{
    key name = key_id(KIND_NODE, node);
    slice value;
    TRY(table_get(in, &name, &value));
    /* A node is younger than its parent, so no damage can make a walk go round. */
    if (!unseal(&name, &value, KEY_CAPACITY) || !key_from(value, edge) || key_node(edge) >= node)
        return FAIL_INDEX();
    return KVK_OK;
}

static kvk_status follow(txn *in, const key *edge, bool make, uint64_t *node)
{
    slice value;
    TRY(table_get(in, edge, &value));
    if (value.data || !make)
        return trie_value(edge, value, node);
    *node = txn_new_ids(in, 1);
    key back = key_id(KIND_NODE, *node);
    TRY(table_put_sealed(in, edge, node, sizeof *node));
    return table_put_sealed(in, &back, edge->bytes, edge->size);
}

kvk_status trie_descend(txn *in, const placing *wanted, uint64_t node, int64_t depth, bool make,
                        key *terminal)
{
    if (node == 0) {
        key root = key_roots(wanted->shape->identity, wanted->kind);
        key_add_number(&root, wanted->shape->layout_checksum, 8);
        TRY(follow(in, &root, make, &node));
    }
    for (;; depth += TRIE_STEP) {
        uint32_t words[TRIE_STEP] = {0};
        kvk_range next = {depth, min64(depth + TRIE_STEP, wanted->position)};
        if (range_size(next) > 0)
            TRY(wanted->words.read(wanted->words.context, next, words));
        *terminal = key_words(node, words, (size_t)range_size(next));
        if (range_size(next) < TRIE_STEP)
            break;
        TRY(follow(in, terminal, make, &node));
    }
    key_add_number(terminal, 0, 1);
    key_add_number(terminal, wanted->owner, 8);
    return KVK_OK;
}

/* Deletes a terminal, and then each node above it that has nothing left. */
static kvk_status prune(txn *in, key doomed)
{
    for (;;) {
        uint64_t node = key_node(&doomed);
        key children = key_id(KIND_EDGE, node);
        key back = key_id(KIND_NODE, node);
        scan at;
        TRY(table_delete(in, &doomed));
        TRY(scan_begin(in, &at, &children));
        if (node == 0 || at.value.data)
            return KVK_OK;
        TRY(node_edge(in, node, &doomed));
        TRY(table_delete(in, &back));
    }
}

/* The deepest node above a mark that lies within the first `limit` words. */
static kvk_status climb(txn *in, const mark *from, int64_t limit, uint64_t *node, int64_t *depth)
{
    *node = from->position > 0 ? key_node(&from->terminal) : 0;
    for (*depth = from->position / TRIE_STEP * TRIE_STEP; *depth > limit; *depth -= TRIE_STEP) {
        key edge;
        TRY(node_edge(in, *node, &edge));
        *node = key_node(&edge);
    }
    return KVK_OK;
}

kvk_status trie_place(txn *in, const placing *wanted, int64_t unchanged)
{
    assert(0 <= wanted->position && wanted->position <= KVK_MAX_MATCH);
    mark old;
    TRY(mark_get(in, wanted->owner, wanted->kind, &old));
    if (old.position == wanted->position && old.position <= unchanged)
        return KVK_OK;
    if (wanted->position == 0) {
        key name = key_mark(wanted->owner, wanted->kind);
        TRY(table_delete(in, &name));
        return prune(in, old.terminal);
    }
    mark start = old;
    if (start.position == 0)
        TRY(mark_get(in, wanted->session, wanted->kind, &start));
    uint64_t node = 0;
    int64_t depth = 0;
    key terminal;
    TRY(climb(in, &start, min64(unchanged, wanted->position), &node, &depth));
    TRY(trie_descend(in, wanted, node, depth, true, &terminal));
    TRY(mark_put(in, wanted, &terminal));
    return old.position > 0 && !keys_equal(&old.terminal, &terminal) ? prune(in, old.terminal)
                                                                     : KVK_OK;
}

kvk_status trie_remove(txn *in, uint64_t owner)
{
    for (trie_kind kind = 0; kind < TRIE_KINDS; kind++) {
        key name = key_mark(owner, kind);
        kvk_status status = trie_place(in, &(placing){.kind = kind, .owner = owner}, 0);
        TRY(status == KVK_DAMAGED ? table_delete(in, &name) : status);
    }
    return KVK_OK;
}

kvk_status trie_clear(txn *in)
{
    key heads = key_kind(KIND_HEADER);
    scan at;
    TRY(scan_begin(in, &at, &heads));
    while (at.value.data) {
        if (key_is_mark(&at.key))
            TRY(table_delete(in, &at.key));
        TRY(scan_next(in, &at));
    }
    key all = key_empty(TABLE_PREFIXES);
    return table_delete_prefix(in, &all);
}
