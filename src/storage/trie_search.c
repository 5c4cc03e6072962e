/* Searching the prefix index. */
#include "storage/trie_keys.h"

#include "core/ranges.h"

typedef struct search {
    txn *in;
    trie_kind kind;
    trie_match best;
    key deepest; /* a key that shares `best.agreed` words */
} search;

static size_t words_shared(const key *a, const key *b)
{
    size_t size = KEY_ID_END;
    while (size < a->size && size < b->size && a->bytes[size] == b->bytes[size])
        size++;
    return (size - KEY_ID_END) / WORD_BYTES;
}

/* Goes through the keys of a node that share ever more of the words in `wanted`. *next is the
 * node behind the edge that has them all, or 0. */
static kvk_status search_node(search *work, const key *wanted, int64_t depth, uint64_t *next)
{
    size_t count = (wanted->size - KEY_ID_END) / WORD_BYTES;
    *next = 0;
    for (size_t least = 0; least <= count;) {
        key from = *wanted;
        from.size = KEY_ID_END + least * WORD_BYTES;
        scan at;
        TRY(scan_begin(work->in, &at, &from));
        if (!at.value.data)
            break;
        size_t shared = words_shared(&at.key, wanted);
        bool ends_here =
            key_is_terminal(&at.key) && at.key.size == KEY_ID_END + shared * WORD_BYTES + 9;
        work->best.agreed = depth + (int64_t)shared;
        work->deepest = at.key;
        if (shared == TRIE_STEP)
            return trie_value(&at.key, at.value, next);
        if (work->kind == TRIE_POINTS && ends_here) {
            work->best.position = work->best.agreed;
            TRY(trie_value(&at.key, at.value, &work->best.session));
        }
        least = shared + 1;
    }
    return KVK_OK;
}

static kvk_status session_below(txn *in, const key *start, uint64_t *session)
{
    scan at;
    TRY(scan_begin(in, &at, start));
    for (;;) {
        TRY(trie_value(&at.key, at.value, session));
        if (key_is_terminal(&at.key))
            return KVK_OK;
        key children = key_id(KIND_EDGE, *session);
        TRY(scan_begin(in, &at, &children));
    }
}

static kvk_status search_trie(search *work, uint64_t node, const word_source *source, int64_t count)
{
    for (int64_t depth = 0; node != 0; depth += TRIE_STEP) {
        uint32_t words[TRIE_STEP] = {0};
        kvk_range next = {depth, min64(depth + TRIE_STEP, count)};
        if (range_size(next) > 0)
            TRY(source->read(source->context, next, words));
        key wanted = key_words(node, words, (size_t)range_size(next));
        TRY(search_node(work, &wanted, depth, &node));
    }
    if (work->kind == TRIE_POINTS || work->best.agreed == 0)
        return KVK_OK;
    work->best.position = work->best.agreed;
    return session_below(work->in, &work->deepest, &work->best.session);
}

kvk_status trie_search(txn *in, uint64_t identity, const uint64_t *layout, trie_kind kind,
                       const word_source *words, int64_t count, trie_match *found, bool *known)
{
    key roots = key_roots(identity, kind);
    if (layout)
        key_add_number(&roots, *layout, 8);
    *found = (trie_match){0};
    scan at;
    TRY(scan_begin(in, &at, &roots));
    while (at.value.data) {
        search work = {.in = in, .kind = kind};
        uint64_t root = 0;
        *known = true;
        TRY(trie_value(&at.key, at.value, &root));
        TRY(search_trie(&work, root, words, count));
        int64_t agreed = max64(found->agreed, work.best.agreed);
        if (work.best.position > found->position)
            *found = work.best;
        found->agreed = agreed;
        TRY(scan_next(in, &at));
    }
    return KVK_OK;
}
