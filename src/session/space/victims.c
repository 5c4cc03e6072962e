/* Among prompts of one kind only the wait differs, and worth rises with it and then falls. So the
 * least worthy session is at an end of one of the lists, however many sessions there are. */
#include "session/space/victims.h"

#include "storage/index/returns.h"

static bool is_spared(const victims *search, uint64_t id)
{
    for (size_t i = 0; i < search->kept.count; i++)
        if (search->kept.ids[i] == id)
            return true;
    return id != 0 && id == search->also_kept;
}

kvk_status victim_at(txn *in, const use_place *place, victim *found)
{
    stored_session session = {.id = place->id};
    listing *filed = &found->filed;
    uint64_t named = 0;
    found->session.id = 0;
    kvk_status status = catalog_find(in, session.id, filed);
    TRY(status == KVK_DAMAGED ? KVK_OK : status);
    if (filed->id == 0 || filed->list != place->list || filed->filed != place->filed)
        return uses_remove(in, place);
    status = header_load(in, &session);
    if (status == KVK_OK)
        status = name_find(in, filed->name, &named);
    TRY(status == KVK_DAMAGED ? KVK_OK : status);
    /* A session that cannot be read may be pinned. */
    if (status != KVK_OK || named != session.id)
        return catalog_move(in, filed, LIST_KEPT, filed->filed);
    if (use_list(&session.header) != filed->list || session.header.used != filed->filed)
        return catalog_move(in, filed, use_list(&session.header), session.header.used);
    if (filed->list != LIST_KEPT)
        found->session = session;
    return KVK_OK;
}

static kvk_status find_end(txn *in, const victims *search, uint16_t list, bool newest,
                           candidate *found)
{
    use_place *place = &found->place;
    *place = (use_place){.list = (uint16_t)(list + newest)};
    do
        TRY(newest ? uses_before(in, place) : uses_after(in, place));
    while (place->list == list && is_spared(search, place->id));
    place->id = place->list == list ? place->id : 0;
    found->worth = 0;
    if (place->id != 0 && list >= LIST_KINDS)
        found->worth =
            outlook_worth(&search->learnt, list_kind(list), use_age(&in->totals, place->filed));
    return KVK_OK;
}

/* A user who names a session does not expect it to go before an older one of its kind. */
static kvk_status look_at_list(txn *in, victims *search, uint16_t list)
{
    bool both = list >= LIST_KINDS && !list_is_named(list) && outlook_is_sure(&search->learnt);
    search->lists[list].known = true;
    search->lists[list].newest.place.id = 0;
    TRY(find_end(in, search, list, false, &search->lists[list].oldest));
    return both && search->lists[list].oldest.place.id != 0
               ? find_end(in, search, list, true, &search->lists[list].newest)
               : KVK_OK;
}

static kvk_status sort_unsorted(txn *in)
{
    for (use_place place = {.list = LIST_UNSORTED};;) {
        TRY(uses_after(in, &place));
        if (place.id == 0 || place.list != LIST_UNSORTED)
            return KVK_OK;
        TRY(victim_at(in, &place, &(victim){0}));
    }
}

kvk_status victims_begin(txn *in, spared kept, victims *search)
{
    search->kept = kept;
    TRY(returns_load(in, &search->learnt));
    TRY(sort_unsorted(in));
    for (size_t list = 0; list < LIST_COUNT; list++)
        search->lists[list].known = true;
    for (use_place place = {.list = LIST_NO_KIND};;) {
        TRY(uses_after(in, &place));
        if (place.id == 0 || place.list >= LIST_COUNT)
            return KVK_OK;
        search->lists[place.list].known = false;
        place = (use_place){.list = (uint16_t)(place.list + 1)};
    }
}

static bool is_older(const candidate *a, const candidate *b)
{
    return a->place.id != 0 && (b->place.id == 0 || a->place.filed < b->place.filed);
}

static bool is_less_worthy(const candidate *a, const candidate *b)
{
    if (a->place.id == 0 || b->place.id == 0 || a->worth == b->worth)
        return is_older(a, b);
    return a->worth < b->worth;
}

/* Nothing is known of a session with no kind, which may be in the middle of a long answer. So it
 * goes just when it is the least recently used of all. */
static kvk_status choose(txn *in, victims *search, bool named_too, candidate *chosen)
{
    candidate oldest = {0};
    *chosen = oldest;
    for (size_t list = LIST_NO_KIND; list < LIST_COUNT; list += named_too ? 1 : 2) {
        if (!search->lists[list].known)
            TRY(look_at_list(in, search, (uint16_t)list));
        const candidate *ends[] = {&search->lists[list].oldest, &search->lists[list].newest};
        oldest = is_older(ends[0], &oldest) ? *ends[0] : oldest;
        for (size_t i = 0; i < 2 && list >= LIST_KINDS; i++)
            *chosen = is_less_worthy(ends[i], chosen) ? *ends[i] : *chosen;
    }
    *chosen = oldest.place.list < LIST_KINDS ? oldest : *chosen;
    return KVK_OK;
}

kvk_status victims_next(txn *in, victims *search, bool named_too, victim *found)
{
    for (found->session.id = 0; found->session.id == 0;) {
        candidate chosen;
        TRY(choose(in, search, named_too, &chosen));
        if (chosen.place.id == 0)
            break;
        found->worth = chosen.worth;
        TRY(victim_at(in, &chosen.place, found));
        search->lists[chosen.place.list].known = false;
        if (found->filed.list < LIST_COUNT)
            search->lists[found->filed.list].known = false;
    }
    return KVK_OK;
}
