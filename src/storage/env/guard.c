/* What is remembered is ranges of keys, not pages. A commit gives a range new pages, but makes them
 * from checked ones, since every writer has such a guard. So each range is checked only once. */
#include "storage/env/guard.h"

#include "storage/env/datafile.h"

#include <stdlib.h>

/* Up to this many pages take less than a millisecond. */
#define CHECKED_AT_OPEN 256
/* Leaves cost less in a run, which pays if a table is read in order, or in many places. */
#define LEAVES_AHEAD 32
#define MANY_RANGES 512

typedef struct key_range {
    slice low, high; /* half-open; `high` may have no data, for no bound. `low` owns both */
} key_range;

typedef struct range_set {
    key_range *at; /* in order, and apart */
    size_t count, capacity;
    size_t latest; /* the one that grew last */
} range_set;

typedef struct guard {
    pthread_mutex_t checking; /* held for a check, and for any change to what follows */
    pthread_rwlock_t looking; /* held for a look at the ranges, or to change them */
    range_set checked[TABLE_COUNT];
    unused_pages unused; /* at some earlier commit */
} guard;

/* One visit to the file. */
typedef struct check {
    guard *owner;
    table which;
    commit_pages file;
    descent way;
    arena memory;
} check;

static bool is_below(slice name, slice high)
{
    return !high.data || key_order(name, high) < 0;
}

/* The first range that ends above a key. */
static size_t find_range(const range_set *set, slice name)
{
    size_t begin = 0;
    for (size_t end = set->count; begin < end;) {
        size_t middle = begin + (end - begin) / 2;
        if (is_below(name, set->at[middle].high))
            end = middle;
        else
            begin = middle + 1;
    }
    return begin;
}

static slice lowest_of(const tree_level *page)
{
    return page->low.data ? page->low : (slice){(const uint8_t *)"", 0};
}

static bool ranges_reach(const range_set *set, const tree_level *page)
{
    size_t index = find_range(set, lowest_of(page));
    return index < set->count && is_below(set->at[index].low, page->high);
}

static kvk_status ranges_add(range_set *set, key_range added)
{
    if (set->count == set->capacity) {
        key_range *larger = realloc(set->at, (2 * set->capacity + 8) * sizeof *larger);
        if (!larger)
            return FAIL_MEMORY();
        set->at = larger;
        set->capacity = 2 * set->capacity + 8;
    }
    size_t begin = find_range(set, added.low);
    begin -= begin > 0 && key_order(set->at[begin - 1].high, added.low) == 0;
    size_t end = begin;
    while (end < set->count && (!added.high.data || key_order(set->at[end].low, added.high) <= 0))
        end++;
    if (end > begin && key_order(set->at[begin].low, added.low) < 0)
        added.low = set->at[begin].low;
    if (end > begin && added.high.data && is_below(added.high, set->at[end - 1].high))
        added.high = set->at[end - 1].high;
    uint8_t *bytes = malloc(added.low.size + added.high.size + 1);
    if (!bytes)
        return FAIL_MEMORY();
    added.low.data = memcpy(bytes, added.low.data, added.low.size);
    if (added.high.data)
        added.high.data = memcpy(bytes + added.low.size, added.high.data, added.high.size);
    for (size_t i = begin; i < end; i++)
        free((void *)set->at[i].low.data);
    memmove(&set->at[begin + 1], &set->at[end], (set->count - end) * sizeof added);
    set->count = set->count + 1 - (end - begin);
    set->at[set->latest = begin] = added;
    return KVK_OK;
}

/* An old copy lies on a free page. The lists of those can be long, so they are read again only for
 * a page that they had: one that they lacked was not an old copy then, and nothing leads to one
 * that did not before. */
static kvk_status check_in_use(check *work, size_t page)
{
    unused_pages *unused = &work->owner->unused;
    if (!unused->bits ||
        (page_is_unused(unused, page) && unused->commit != work->file.meta.transaction)) {
        free(unused->bits);
        TRY(pages_find_unused(&work->file, unused));
        if (!unused->bits || page_is_unused(unused, work->file.meta.main.root))
            return KVK_DAMAGED;
    }
    work->file.looked_at = page;
    return page_is_unused(unused, page) ? KVK_DAMAGED : KVK_OK;
}

/* The first and the last leaf have a side with no bound, which another table's leaf would meet. */
static bool belongs(slice name, table which)
{
    key store = key_store();
    if (key_order(name, (slice){store.bytes, store.size}) == 0)
        return which == store.table;
    return name.data[0] != 0 && key_kind(name.data[0]).table == which;
}

/* Checks the pages that a move has read. */
static kvk_status check_move(check *work, kvk_status moved)
{
    const descent *way = &work->way;
    TRY(moved);
    for (size_t depth = way->fresh; depth < way->depth; depth++)
        if (!ranges_reach(&work->owner->checked[work->which], &way->levels[depth]))
            TRY(check_in_use(work, way->levels[depth].number));
    if (way->over)
        return KVK_OK;
    const tree_level *leaf = descent_leaf(way);
    for (size_t i = 0; i < leaf->count; i++)
        if (descent_node(way, leaf, i).header.flags & ~NODE_LARGE)
            return KVK_DAMAGED;
    return belongs(descent_node(way, leaf, 0).key, work->which) ? KVK_OK : KVK_DAMAGED;
}

static kvk_status check_large_values(check *work)
{
    const tree_level *leaf = descent_leaf(&work->way);
    for (size_t i = 0; i < leaf->count; i++) {
        page_node found = descent_node(&work->way, leaf, i);
        size_t first = 0;
        size_t count = 0;
        if (found.header.flags != NODE_LARGE)
            continue;
        if (!node_find_pages(&work->file, &found, &first, &count))
            return KVK_DAMAGED;
        TRY(check_in_use(work, first));
    }
    return KVK_OK;
}

/* A deletion moves records in from the leaf on either side, and a wrong key in a branch shows only
 * there. */
static kvk_status check_neighbours(check *work, slice name, int count,
                                   kvk_status (*move)(descent *way))
{
    TRY(check_move(work, descent_seek(&work->way, name)));
    for (int i = 0; i < count; i++)
        TRY(check_move(work, move(&work->way)));
    return KVK_OK;
}

static kvk_status copy_bound(check *work, slice bound, slice *copy)
{
    const char *text = NULL;
    if (bound.data)
        TRY(arena_text(&work->memory, bound.data, bound.size, &text));
    *copy = (slice){(const uint8_t *)text, bound.size};
    return KVK_OK;
}

static kvk_status check_leaves(check *work, slice name)
{
    guard *owner = work->owner;
    range_set *set = &owner->checked[work->which];
    descent *way = &work->way;
    key_range done = {{(const uint8_t *)"", 0}, {0}};
    TRY(check_neighbours(work, name, 1, descent_previous));
    TRY(check_move(work, way->over ? descent_seek(way, name) : descent_next(way)));
    if (!way->over)
        TRY(copy_bound(work, lowest_of(descent_leaf(way)), &done.low));
    bool in_order = set->count > 0 && set->at[set->latest].high.data &&
                    key_order(set->at[set->latest].high, done.low) == 0;
    for (int left = in_order || set->count >= MANY_RANGES ? LEAVES_AHEAD : 1;
         !way->over && left > 0; left--) {
        TRY(check_large_values(work));
        TRY(copy_bound(work, descent_leaf(way)->high, &done.high));
        TRY(check_move(work, descent_next(way)));
        if (ranges_reach(set, descent_leaf(way)))
            break;
    }
    pthread_rwlock_wrlock(&owner->looking);
    kvk_status status = ranges_add(set, done);
    pthread_rwlock_unlock(&owner->looking);
    return status;
}

/* Earlier merges of this transaction do not show in the file, so it looks a leaf further. */
static kvk_status check_around(check *work, slice name)
{
    TRY(check_neighbours(work, name, 2, descent_previous));
    return check_neighbours(work, name, 2, descent_next);
}

typedef kvk_status check_body(check *work, slice name);

/* The newest commit stands in for the caller's: nobody can have written past damage in between. */
static kvk_status run_check(const env *shared, table which, check_body *body, slice name)
{
    check work = {.owner = shared->guard, .which = which};
    tree record;
    TRY(datafile_newest(shared->file, shared->path, &work.file));
    kvk_status status = pages_find_table(&work.file, which, &record, &work.memory);
    if (status == KVK_OK)
        status = descent_begin(&work.way, &work.file, &record, &work.memory);
    pthread_mutex_lock(&shared->guard->checking);
    if (status == KVK_OK)
        status = body(&work, name);
    pthread_mutex_unlock(&shared->guard->checking);
    arena_free(&work.memory);
    return datafile_explain(status, &work.file, shared->path);
}

/* Finds the first key from `*from` to `last` that is unchecked, which may be copied to `room`. */
static bool find_unchecked(guard *owner, table which, slice *from, slice last, uint8_t *room)
{
    const range_set *set = &owner->checked[which];
    pthread_rwlock_rdlock(&owner->looking);
    size_t index = find_range(set, *from);
    bool found = true;
    if (index < set->count && key_order(set->at[index].low, *from) <= 0) {
        slice high = set->at[index].high;
        found = high.data && !(last.data && is_below(last, high));
        if (found)
            *from = (slice){memcpy(room, high.data, high.size), high.size};
    }
    pthread_rwlock_unlock(&owner->looking);
    return found;
}

kvk_status guard_keys(const env *shared, table which, slice first, slice last)
{
    uint8_t room[MAX_KEY];
    while (find_unchecked(shared->guard, which, &first, last, room))
        TRY(run_check(shared, which, check_leaves, first));
    return KVK_OK;
}

kvk_status guard_merge(const env *shared, table which, slice deleted)
{
    return run_check(shared, which, check_around, deleted);
}

static kvk_status count_pages(commit_pages *file, size_t *pages, arena *memory)
{
    tree counted = file->meta.free;
    *pages = counted.branches + counted.leaves + counted.large_pages;
    for (table which = 0; which < TABLE_COUNT; which++)
        if (table_is_mutable(which)) {
            TRY(pages_find_table(file, which, &counted, memory));
            *pages += counted.branches + counted.leaves + counted.large_pages;
        }
    return KVK_OK;
}

static kvk_status check_way(check *work, slice name)
{
    return descent_seek(&work->way, name);
}

kvk_status guard_open(env *shared)
{
    commit_pages file = {0};
    arena memory = {0};
    size_t pages = 0;
    TRY(datafile_newest(shared->file, shared->path, &file));
    kvk_status status = count_pages(&file, &pages, &memory);
    arena_free(&memory);
    /* A missing table may be a matter of the format's version, which the caller finds out. */
    if (status == KVK_DAMAGED || (status == KVK_OK && pages <= CHECKED_AT_OPEN))
        return datafile_explain(pages_check(&file, PAGES_MUTABLE), &file, shared->path);
    TRY(status);
    shared->guard = malloc(sizeof *shared->guard);
    if (!shared->guard)
        return FAIL_MEMORY();
    *shared->guard =
        (guard){.checking = PTHREAD_MUTEX_INITIALIZER, .looking = PTHREAD_RWLOCK_INITIALIZER};
    /* The open itself wants only the format's version, which an old copy has too. */
    key store = key_store();
    return run_check(shared, store.table, check_way, (slice){store.bytes, store.size});
}

void guard_close(env *shared)
{
    guard *owner = shared->guard;
    if (!owner)
        return;
    for (table which = 0; which < TABLE_COUNT; which++) {
        for (size_t i = 0; i < owner->checked[which].count; i++)
            free((void *)owner->checked[which].at[i].low.data);
        free(owner->checked[which].at);
    }
    pthread_mutex_destroy(&owner->checking);
    pthread_rwlock_destroy(&owner->looking);
    free(owner->unused.bits);
    free(owner);
    shared->guard = NULL;
}
