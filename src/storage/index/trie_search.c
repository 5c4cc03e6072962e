/* Searching the prefix index. */
#include "storage/index/trie_keys.h"

#include "base/ranges.h"

typedef struct search {
    txn *in;
    const trie_query *query;
    trie_match best;
    key deepest; /* the prefix of the keys that share `best.agreed` words */
} search;

static size_t words_shared(const key *a, const key *b)
{
    size_t size = KEY_ID_END;
    while (size < a->size && size < b->size && a->bytes[size] == b->bytes[size])
        size++;
    return (size - KEY_ID_END) / WORD_BYTES;
}

static bool is_skipped(const search *work, uint64_t session)
{
    for (size_t i = 0; i < work->query->skipped_count; i++)
        if (work->query->skipped[i] == session)
            return true;
    return false;
}

/* Goes down an edge. Where the search may come up again, it checks the way back, or a damaged index
 * could make it go round. */
static kvk_status descend(const search *work, scan *at, uint64_t child)
{
    key edge = at->key, back = edge, children = key_id(KIND_EDGE, child);
    TRY(scan_begin(work->in, at, &children));
    if (work->query->skipped_count > 0 || !at->value.data)
        TRY(node_edge(work->in, child, &back));
    return keys_equal(&back, &edge) ? KVK_OK : FAIL_INDEX();
}

/* The first session that counts among the terminals under a prefix of keys, or 0. It needs no
 * stack, since each node knows the edge that leads to it. */
static kvk_status session_under(const search *work, const key *prefix, uint64_t *session)
{
    scan at;
    TRY(scan_begin(work->in, &at, prefix));
    for (uint64_t top = key_node(prefix), node = top; at.value.data || node != top;) {
        if (at.value.data) {
            TRY(trie_value(&at.key, at.value, session));
            if (!key_is_terminal(&at.key)) {
                node = *session;
                TRY(descend(work, &at, node));
                continue;
            }
            if (!is_skipped(work, *session))
                return KVK_OK;
        } else {
            TRY(node_edge(work->in, node, &at.key));
            node = key_node(&at.key);
            at.prefix = node == top ? prefix->size : KEY_ID_END;
        }
        TRY(scan_next(work->in, &at));
    }
    *session = 0;
    return KVK_OK;
}

/* Takes the terminal that ends with the words of `ending`, if one of them counts. */
static kvk_status take_point(search *work, key ending)
{
    uint64_t session = 0;
    key_add_number(&ending, 0, 1);
    TRY(session_under(work, &ending, &session));
    if (session != 0) {
        work->best.position = work->best.agreed;
        work->best.session = session;
    }
    return KVK_OK;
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
        work->deepest.size = KEY_ID_END + shared * WORD_BYTES;
        if (shared == TRIE_STEP)
            return trie_value(&at.key, at.value, next);
        if (work->query->kind == TRIE_POINTS && ends_here)
            TRY(take_point(work, work->deepest));
        least = shared + 1;
    }
    return KVK_OK;
}

/* Gives up one word after another, until a session that counts shares the rest. */
static kvk_status take_front(search *work)
{
    key prefix = work->deepest;
    for (work->best.position = work->best.agreed; work->best.position > 0; work->best.position--) {
        TRY(session_under(work, &prefix, &work->best.session));
        if (work->best.session != 0)
            break;
        if (prefix.size == KEY_ID_END)
            TRY(node_edge(work->in, key_node(&prefix), &prefix));
        prefix.size -= WORD_BYTES;
    }
    return KVK_OK;
}

static kvk_status search_trie(search *work, uint64_t node)
{
    const trie_query *query = work->query;
    for (int64_t depth = 0; node != 0; depth += TRIE_STEP) {
        uint32_t words[TRIE_STEP] = {0};
        kvk_range next = {depth, min64(depth + TRIE_STEP, query->count)};
        if (range_size(next) > 0)
            TRY(query->words.read(query->words.context, next, words));
        key wanted = key_words(node, words, (size_t)range_size(next));
        TRY(search_node(work, &wanted, depth, &node));
    }
    return query->kind == TRIE_FRONTS ? take_front(work) : KVK_OK;
}

kvk_status trie_search(txn *in, const trie_query *query, trie_match *found)
{
    key roots = key_roots(query->identity, query->kind);
    if (query->layout)
        key_add_number(&roots, *query->layout, 8);
    *found = (trie_match){0};
    scan at;
    TRY(scan_begin(in, &at, &roots));
    while (at.value.data) {
        search work = {.in = in, .query = query};
        uint64_t root = 0;
        TRY(trie_value(&at.key, at.value, &root));
        TRY(search_trie(&work, root));
        int64_t agreed = max64(found->agreed, work.best.agreed);
        if (work.best.position > found->position)
            *found = work.best;
        found->agreed = agreed;
        found->known = true;
        TRY(scan_next(in, &at));
    }
    return KVK_OK;
}
