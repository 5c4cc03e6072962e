/* Adding a session to the tree that search.c walks, and mending the tree when one leaves it. */
#include "remote/prefix/prefix.h"

#include <stdio.h>

typedef struct addition {
    kvr_search search;
    const kvr_manifest *manifest;
    const char *name;
    int64_t before;
} addition;

static const char *name_of(const kvr_visit *visit)
{
    return visit->session.manifest.head.name;
}

/* NOLINTBEGIN(misc-no-recursion): one level, since a session that is indexed anew has not grown */
kvk_status kvr_index_renew(const kvr_call *call, const char *session)
{
    kvr_published published;
    kvk_prompt front;
    kvk_status status = kvr_published_get(call, session, &published);
    if (published.readable)
        status = kvr_front_get(call, &published.manifest, &front);
    if (published.readable && status == KVK_OK)
        status = kvr_index_add(call, &published.manifest, &front, 0, NULL);
    kvr_published_free(&published);
    return status == KVK_DAMAGED || status == KVK_UNSUPPORTED ? KVK_OK : status;
}

/* Has `heir` indexed anew once `session` is deleted or replaced. */
static kvk_status bequeath(const kvr_call *call, const char *session, const char *heir)
{
    kvr_hash hash;
    kvr_key rest, key;
    TRY(kvr_hash_of(heir, strlen(heir), &hash));
    (void)snprintf(rest.text, sizeof rest.text, KVR_HEIRS "%s", kvr_hex_of(&hash).text);
    TRY(kvr_folder_key(session, rest.text, &key));
    return kvr_entry_put(call, key.text, heir, NULL, NULL);
}

/* Shows a checkpoint to those who look it up in `owner`, which came first to its tokens. */
static kvk_status add_point(const addition *work, const kvr_visit *owner, int64_t position)
{
    const kvr_call *call = work->search.call;
    if (kvr_offered(&owner->session.manifest, &work->search.prompt, position) == position)
        return bequeath(call, name_of(owner), work->name);
    kvr_key rest, key;
    kvr_entry former;
    (void)snprintf(rest.text, sizeof rest.text, KVR_POINTS "%" PRId64, position);
    TRY(kvr_folder_key(name_of(owner), rest.text, &key));
    TRY(kvr_entry_get(call, key.text, &former));
    if (strcmp(former.session, work->name) == 0)
        return KVK_OK;
    if (former.session[0])
        TRY(bequeath(call, work->name, former.session));
    return kvr_entry_put(call, key.text, work->name, NULL, NULL);
}

/* `others` is how many of the path's sessions come before this one. */
static kvk_status add_points(const addition *work, size_t others)
{
    const kvr_search *search = &work->search;
    const kvr_manifest *manifest = work->manifest;
    for (size_t view = 0; view <= manifest->head.checkpoint_count; view++) {
        int64_t position = view > 0 ? manifest->checkpoints[view - 1].position
                                    : kvr_offered(manifest, &search->prompt, search->prompt.count);
        size_t owner = 0;
        while (owner < others && search->path[owner]->agreed < position)
            owner++;
        if (position > 0 && owner < others)
            TRY(add_point(work, search->path[owner], position));
    }
    return KVK_OK;
}

/* `first` is a key that the session has. */
static kvk_status add_shortcuts(const addition *work, uint64_t first, int64_t above)
{
    for (uint64_t at = first; (at += at & -at) <= (uint64_t)work->search.prompt.count;) {
        kvr_key key;
        if ((int64_t)at <= above)
            continue;
        TRY(kvr_tokens_key(&work->search, (int64_t)at, &key));
        TRY(kvr_entry_put(work->search.call, key.text, work->name, NULL, NULL));
    }
    return KVK_OK;
}

/* Sessions that went on from this one's former end now leave it later, and need keys there. */
static kvk_status move_branches(addition *work)
{
    kvr_search *search = &work->search;
    kvr_search_rewind(search);
    search->agreed = work->before;
    TRY(kvr_search_walk(search));
    for (size_t i = 0; i < search->depth; i++)
        if (strcmp(name_of(search->path[i]), work->name) != 0)
            TRY(kvr_index_renew(search->call, name_of(search->path[i])));
    return KVK_OK;
}

/* The walk has ended in the session itself if that has a key already. */
static kvk_status place(addition *work, bool *refused)
{
    kvr_search *search = &work->search;
    size_t others = 0;
    while (others < search->depth && strcmp(name_of(search->path[others]), work->name) != 0)
        others++;
    bool placed = others < search->depth, deep = others >= KVR_SHALLOW;
    if (others > 0 && (!placed || work->before == 0))
        TRY(bequeath(search->call, name_of(search->path[others - 1]), work->name));
    if (!placed && search->agreed < search->prompt.count) {
        kvr_key key;
        TRY(kvr_tokens_key(search, search->agreed + 1, &key));
        TRY(kvr_entry_put(search->call, key.text, work->name, &search->next, refused));
        if (*refused)
            return KVK_OK;
        if (deep)
            TRY(add_shortcuts(work, (uint64_t)search->agreed + 1, 0));
    }
    if (!kvr_goes_back(search->prompt.layout))
        TRY(add_points(work, others));
    if (placed && deep)
        TRY(add_shortcuts(work, (uint64_t)search->path[others]->entered, work->before));
    bool grown = placed && work->before > 0 && work->before < search->prompt.count;
    return grown ? move_branches(work) : KVK_OK;
}

/* Each refusal means that another session has got a key, so the walk goes on from there. */
static kvk_status add(addition *work, bool *needless)
{
    kvr_search *search = &work->search;
    TRY(kvr_search_begin(search, true));
    for (int stalls = 0; stalls < KVR_ATTEMPTS;) {
        bool refused = false;
        int64_t from = search->agreed;
        TRY(kvr_search_walk(search));
        if (needless && search->agreed == search->prompt.count) {
            TRY(kvr_search_choose(search, search->agreed));
            *needless =
                search->offered == search->agreed && strcmp(name_of(search->best), work->name) != 0;
            if (*needless)
                return KVK_OK;
        }
        TRY(place(work, &refused));
        if (!refused)
            return KVK_OK;
        stalls += search->agreed == from;
    }
    return FAIL(KVK_CONFLICT, "others keep changing the remote's index; push again");
}

kvk_status kvr_index_add(const kvr_call *call, const kvr_manifest *manifest,
                         const kvk_prompt *front, int64_t before, bool *needless)
{
    const kvk_session *head = &manifest->head;
    addition work = {{.call = call, .prompt = kvr_prompt_front(front, kvr_reach(head))},
                     manifest,
                     head->name,
                     before};
    work.search.prompt.layout = &head->layout;
    work.search.prompt.scope = head->scope;
    kvk_status status = work.search.prompt.count > 0 ? add(&work, needless) : KVK_OK;
    kvr_search_free(&work.search);
    return status;
}
/* NOLINTEND(misc-no-recursion) */

/* The entry goes first, since indexing may write it again. One that may not be deleted is only a
 * stale hint. */
kvk_status kvr_index_mend_entry(const kvr_call *call, const char *key)
{
    kvr_entry entry;
    kvr_response response;
    TRY(kvr_entry_get(call, key, &entry));
    (void)kvr_send(call, (kvr_request){.method = KVR_DELETE, .key = key}, &response);
    return entry.session[0] ? kvr_index_renew(call, entry.session) : KVK_OK;
}

static kvk_status mend_entry(void *call, const kvr_listed *listed)
{
    return kvr_index_mend_entry(call, listed->key);
}

kvk_status kvr_index_mend(const kvr_call *call, const char *session)
{
    kvr_key folder;
    kvr_call own = *call;
    TRY(kvr_folder_key(session, "", &folder));
    return kvr_s3_list(call->remote->s3, folder.text, &call->limits, mend_entry, &own);
}

kvk_status kvr_index_pushed(const kvr_call *call, kvr_local *local, const kvr_manifest *old)
{
    kvr_manifest *manifest = &local->manifest;
    int64_t count = kvr_reach(&manifest->head), before = kvr_reach(&old->head);
    bool grown = same_hash(&old->lineage, &manifest->lineage) && before <= count;
    int32_t *ids = NULL;
    ALLOC(&manifest->memory, ids, (size_t)count);
    if (count > 0)
        TRY(kvk_read_ids(local->session, &(kvk_range){0, count}, ids));
    kvk_prompt front = kvk_prompt_init(&manifest->head.model, ids, count);
    front.spans = local->spans;
    front.span_count = local->span_count;
    TRY(kvr_index_add(call, manifest, &front, grown ? before : 0, NULL));
    return before > 0 && !grown ? kvr_index_mend(call, manifest->head.name) : KVK_OK;
}
