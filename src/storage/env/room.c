/* The budget and the margin each put a ceiling on the disk that data.mdb may take. Three things
 * fill the file up to it:
 *
 * - Pages in use. Evictions keep them a gap below the ceiling: room_shortage().
 * - Free pages. They become holes when the file would pass the ceiling, and the gap makes that
 * rare.
 * - Free pages that a snapshot holds. Only its end helps, so a change waits, and is then refused.
 */
#include "storage/env/room.h"

#include "base/ranges.h"
#include "storage/env/attach.h"
#include "storage/env/holes.h"
#include "storage/env/readers.h"
#include "storage/env/reserve.h"
#include "storage/platform.h"

#include <errno.h>
#include <lmdb.h>

#define KIB ((uint64_t)1 << 10U)
#define MIB ((uint64_t)1 << 20U)
#define UNLIMITED (UINT64_MAX / 2)
/* What a small commit writes beside its records: a path through each tree. */
#define COMMIT_BYTES (64 * KIB)
#define SMALLEST_GAP (256 * KIB)
#define LARGEST_GAP (256 * MIB)
/* Others write to the disk too, so a look serves only briefly, and only far from the margin. */
#define LOOK_SERVES_MS 10
#define FAR_FROM_MARGIN (256 * MIB)

static uint64_t as_pages(uint64_t record_bytes)
{
    return record_bytes + record_bytes / 32;
}

/* ---- The ceilings ---- */

/* Of 1.15 times the budget and 2 MiB, the rest is for lock.mdb and the reserve. */
static uint64_t budget_ceiling(uint64_t budget)
{
    return budget == 0 || budget > UNLIMITED / 2 ? UNLIMITED : budget + budget / 7 + 1200 * KIB;
}

static uint64_t budget_gap(uint64_t budget)
{
    return budget / 50 + 2 * SMALLEST_GAP;
}

static uint64_t margin_ceiling(const room_view *seen)
{
    return seen->margin == 0 ? UNLIMITED : excess(seen->file + seen->available, seen->margin);
}

static uint64_t margin_gap(uint64_t margin)
{
    return max_u64(SMALLEST_GAP, min_u64(margin / 4, LARGEST_GAP));
}

typedef struct bounds {
    uint64_t ceiling, gap;
    bool by_budget;
} bounds;

/* A store that is too large already, for a budget that was lowered or a disk that others have
 * filled, still has a gap to work in. */
static bounds bounds_of(const txn *in, uint64_t in_use)
{
    uint64_t budget = in->totals.budget;
    bounds lower = {budget_ceiling(budget), budget_gap(budget), true};
    if (margin_ceiling(&in->room) < lower.ceiling)
        lower = (bounds){margin_ceiling(&in->room), margin_gap(in->room.margin), false};
    lower.ceiling = max_u64(lower.ceiling, in_use + lower.gap);
    return lower;
}

/* ---- Looking at the disk ---- */

static uint64_t margin_of(const txn *in, uint64_t *available)
{
    uint64_t size = 0;
    if (!platform_disk(in->env->file, &size, available)) {
        *available = UNLIMITED / 2;
        return 0;
    }
    return in->totals.margin > 0 ? in->totals.margin - 1 : min_u64(size / 20, 1024 * MIB);
}

uint64_t room_margin(const txn *in)
{
    return margin_of(in, &(uint64_t){0});
}

static kvk_status look(txn *in)
{
    room_view *seen = &in->room;
    struct stat file;
    if (seen->looked)
        return KVK_OK;
    if (fstat(in->env->file, &file) != 0)
        return env_fail(in->env, errno, "read");
    seen->file = (uint64_t)file.st_blocks * 512;
    seen->margin = margin_of(in, &seen->available);
    seen->looked = true;
    return KVK_OK;
}

void room_begin(txn *in)
{
    const room_state *state = &in->env->room;
    in->room = (room_view){.live_before = in->totals.live_bytes,
                           .written_before = in->totals.counters.bytes_written,
                           .staged_before = in->totals.staged_bytes,
                           .calm = state->commit + 1 == mdb_txn_id(in->lmdb) &&
                                   platform_now() < state->until};
}

uint64_t room_written_bytes(const txn *in)
{
    return excess(in->totals.counters.bytes_written, in->room.written_before);
}

/* More than a commit can write, even if it changes small records on as many pages. */
static uint64_t worst_cost(const txn *in)
{
    uint64_t deleted = excess(in->room.live_before + room_written_bytes(in), in->totals.live_bytes);
    return 2 * COMMIT_BYTES + 32 * (room_written_bytes(in) + deleted);
}

static bool needs_no_look(const txn *in, uint64_t incoming)
{
    const room_state *state = &in->env->room;
    return in->room.calm && state->budget == in->totals.budget &&
           state->margin == in->totals.margin &&
           worst_cost(in) + as_pages(incoming) <= state->allowance;
}

/* LMDB's counts of pages have no checksum, and nothing is to be evicted for a damaged one. */
static uint64_t if_possible(const txn *in, uint64_t bytes, uint64_t otherwise)
{
    return bytes <= attach_used_bytes(in->env) + worst_cost(in) ? bytes : otherwise;
}

static uint64_t table_bytes(const txn *in)
{
    return if_possible(in, holes_table_bytes(in->env, in->lmdb), in->totals.live_bytes);
}

static uint64_t pages_in_use(const txn *in)
{
    return table_bytes(in) + if_possible(in, holes_list_bytes(in->env, in->lmdb), 0);
}

/* ---- Pages in use ---- */

static uint64_t budget_shortage(const txn *in, uint64_t incoming)
{
    const totals *sums = &in->totals;
    if (sums->budget == 0)
        return 0;
    /* No eviction shortens LMDB's lists of free pages, so they do not count. */
    uint64_t pages = excess(table_bytes(in), sums->staged_bytes);
    return max_u64(excess(excess(sums->live_bytes, sums->staged_bytes) + incoming, sums->budget),
                   excess(pages + as_pages(incoming),
                          budget_ceiling(sums->budget) - budget_gap(sums->budget)));
}

kvk_status room_shortage(txn *in, uint64_t incoming, shortage *lacking)
{
    room_view *seen = &in->room;
    *lacking = (shortage){.budget = budget_shortage(in, incoming)};
    if ((incoming == 0 && !in->lengthens) || needs_no_look(in, incoming))
        return KVK_OK;
    TRY(look(in));
    uint64_t needed = pages_in_use(in) + as_pages(incoming);
    lacking->margin = excess(needed + margin_gap(seen->margin), margin_ceiling(seen));
    if (lacking->margin == 0 || seen->short_of_margin || incoming > 0)
        return KVK_OK;
    /* Rows that were staged have their pages, but are this change's growth all the same. */
    page_survey before;
    TRY(holes_survey(in->env, &before));
    seen->short_of_margin = needed > before.in_use || in->totals.staged_bytes < seen->staged_before;
    lacking->margin = seen->short_of_margin ? lacking->margin : 0;
    return KVK_OK;
}

bool room_is_needed_first(const txn *in, uint64_t incoming)
{
    uint64_t available = 0;
    if (incoming <= SMALLEST_GAP)
        return false;
    if (in->totals.budget != 0 && incoming > budget_gap(in->totals.budget) / 2)
        return true;
    uint64_t margin = margin_of(in, &available);
    return margin != 0 && as_pages(incoming) + margin + margin_gap(margin) > available;
}

kvk_status room_fail(txn *in, uint64_t incoming, shortage lacking)
{
    (void)incoming;
    if (lacking.budget != 0)
        return FAIL(KVK_NO_SPACE,
                    "the store's budget is %" PRIu64 " bytes, but this change and the sessions "
                    "that cannot be dropped need at least %" PRIu64
                    "; raise the budget, unpin sessions, or append under a window",
                    in->totals.budget, in->totals.budget + lacking.budget);
    return FAIL(KVK_NO_SPACE,
                "%s leaves a margin of %" PRIu64 " bytes of its disk free, and this change lacks "
                "%" PRIu64 " for that, even without the unnamed sessions that can be dropped; free "
                "some space, delete sessions, or lower the margin (kvkeep budget STORE --margin "
                "SIZE)",
                in->env->path, room_margin(in), lacking.margin);
}

/* ---- Free pages ---- */

static void want(txn *in, bool after_snapshots, bounds within, uint64_t writing, uint64_t commit)
{
    room_attempts *attempts = in->attempts;
    attempts->wanted = after_snapshots ? ROOM_AFTER_SNAPSHOTS : ROOM_AFTER_HOLES;
    attempts->target = excess(within.ceiling, writing + min_u64(2 * within.gap, LARGEST_GAP));
    attempts->commit = commit;
}

/* Whether enough pages can become holes to be worth a pass over the file. */
static bool can_shrink(const txn *in, const page_survey *pages, bounds within)
{
    return in->room.file > pages->in_use + pages->held + in->env->room.stuck + within.gap / 2;
}

/* While any snapshot is open, nothing that a change frees makes up for what it writes. */
static kvk_status check_snapshots(txn *in, const page_survey *pages, bounds within,
                                  uint64_t writing)
{
    if (!pages->has_readers || in->attempts->waited ||
        pages->in_use + pages->held + writing <= within.ceiling)
        return KVK_OK;
    want(in, true, within, writing, pages->commit);
    return FAIL(KVK_NO_SPACE,
                "a snapshot of %s keeps what is deleted from %s on the disk (%" PRIu64
                " bytes so far), so dropping sessions would free nothing, and this change would "
                "%s of %" PRIu64 " bytes; end that snapshot or that process",
                readers_name_oldest(in).text, in->env->path, pages->held,
                within.by_budget ? "take the files too far past the budget"
                                 : "leave the disk less than its margin",
                within.by_budget ? in->totals.budget : in->room.margin);
}

kvk_status room_check_snapshots(txn *in, uint64_t incoming)
{
    /* A read transaction would take itself for the holder. */
    if (!in->attempts)
        return KVK_OK;
    page_survey pages;
    TRY(look(in));
    TRY(holes_survey(in->env, &pages));
    return check_snapshots(in, &pages, bounds_of(in, pages.in_use),
                           as_pages(incoming) + COMMIT_BYTES);
}

kvk_status room_before_commit(txn *in)
{
    room_view *seen = &in->room;
    bool stages = in->totals.staged_bytes > seen->staged_before;
    in->adds |= stages;
    in->attempts->wanted = ROOM_ENOUGH;
    in->env->room.commit = mdb_txn_id(in->lmdb);
    seen->calm = needs_no_look(in, 0) && !in->attempts->disk_was_full;
    if (seen->calm)
        return KVK_OK;
    in->env->room.allowance = 0;
    seen->in_use = pages_in_use(in);
    if (!in->adds) {
        if (in->attempts->disk_was_full)
            reserve_release(in->env);
        return KVK_OK;
    }
    TRY(look(in));
    if (stages && seen->in_use > margin_ceiling(seen))
        return room_fail(in, 0, (shortage){.margin = seen->in_use - margin_ceiling(seen)});
    bounds within = bounds_of(in, seen->in_use);
    uint64_t writing = as_pages(room_written_bytes(in)) + COMMIT_BYTES;
    if (seen->file + writing <= within.ceiling)
        return KVK_OK;
    page_survey pages;
    TRY(holes_survey(in->env, &pages));
    TRY(check_snapshots(in, &pages, within, writing));
    if (in->attempts->shrunk || !can_shrink(in, &pages, within))
        return KVK_OK;
    want(in, false, within, writing, pages.commit);
    return FAIL(KVK_NO_SPACE, "%s has to give free pages back first; try again", in->env->path);
}

/* The file's own size keeps a damaged count from taking the whole disk. */
static void keep_reserve(const txn *in, uint64_t in_use)
{
    reserve_keep(in->env, reserve_bytes(min_u64(in_use, in->room.file)), in->room.available);
}

void room_after_commit(txn *in)
{
    room_state *state = &in->env->room;
    room_view *seen = &in->room;
    if (seen->calm) {
        state->allowance -= worst_cost(in);
        return;
    }
    seen->looked = false;
    if (look(in) != KVK_OK)
        return;
    keep_reserve(in, seen->in_use);
    bounds within = bounds_of(in, seen->in_use);
    state->budget = in->totals.budget;
    state->margin = in->totals.margin;
    state->until = platform_deadline(LOOK_SERVES_MS);
    state->stuck = min_u64(state->stuck, excess(seen->file, seen->in_use));
    state->allowance =
        min_u64(excess(within.ceiling, seen->file),
                excess(seen->available, seen->margin + margin_gap(seen->margin) + FAR_FROM_MARGIN));
    page_survey pages;
    if (in->attempts->disk_was_full) {
        want(in, false, within, UNLIMITED, state->commit);
    } else if (seen->file > within.ceiling && holes_survey(in->env, &pages) == KVK_OK) {
        bool held = in->adds && pages.in_use + pages.held > within.ceiling;
        if (held || can_shrink(in, &pages, within))
            want(in, held, within, 0, pages.commit - 1);
    }
}

static kvk_status note_last_reader(txn *in, void *is_current)
{
    *(bool *)is_current = readers_oldest(in->env) == mdb_txn_id(in->lmdb) - 1;
    return KVK_OK;
}

/* Snapshots that begin meanwhile must not count, so they need a later commit to read. Under one
 * that is behind already, that commit would only make the file grow. */
static kvk_status outlast_snapshots(const kvk_store *store, uint64_t commit)
{
    bool is_current = false;
    bool ended = readers_await(store, commit);
    if (ended)
        TRY(txn_write(store, note_last_reader, &is_current));
    if (is_current)
        TRY(txn_age(store));
    /* The failure that asked for this has named the holder. */
    return ended && readers_await(store, commit + 1) ? KVK_OK : KVK_NO_SPACE;
}

static kvk_status take_stock(txn *in, void *context)
{
    const room_attempts *attempts = context;
    page_survey pages;
    TRY(look(in));
    TRY(holes_survey(in->env, &pages));
    keep_reserve(in, pages.in_use);
    if (pages.commit == attempts->commit)
        in->env->room.stuck =
            in->room.file > attempts->target ? excess(in->room.file, pages.in_use) : 0;
    return KVK_OK;
}

kvk_status room_provide(const kvk_store *store, room_attempts *attempts)
{
    if (attempts->wanted == ROOM_AFTER_SNAPSHOTS) {
        TRY(outlast_snapshots(store, attempts->commit));
        attempts->waited = true;
    }
    attempts->shrunk = true;
    TRY(holes_shrink_to(store, attempts->target, &attempts->commit));
    return txn_write(store, take_stock, attempts);
}
