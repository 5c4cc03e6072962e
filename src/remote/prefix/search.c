/* A look-up. The pushed sessions form a tree, and each has a key for its first token that no
 * earlier one has. So the key of the prompt's first token names a session, that session's ids show
 * where the prompt leaves it, and the key of the next token names the next session, or is missing.
 *
 * A deep branch has more keys: from its first position, each next multiple of a higher power of
 * two. The roundest position in a range is then a key if any session has the prompt up to there,
 * which makes a binary search. Every key is a hint, and is checked against the session's ids. */
#include "remote/prefix/prefix.h"

#include <stdlib.h>

enum {
    MAX_STALE_POINTS = 4
};

static kvr_call step(const kvr_search *search)
{
    kvr_call call = *search->call;
    if (search->answer_ms > 0)
        call.limits.deadline_ms = min64(call.limits.deadline_ms, kvr_now_ms() + search->answer_ms);
    return call;
}

kvk_status kvr_search_begin(kvr_search *search, bool create)
{
    kvr_call call = step(search);
    TRY(kvr_secret_get(&call, &search->prompt, create, &search->secret));
    if (search->secret.readable)
        search->prompt.layout = &search->secret.manifest.head.layout;
    return KVK_OK;
}

static kvk_status examine(const kvr_search *search, const char *session, kvr_visit *visit)
{
    kvr_call call = step(search);
    TRY(kvr_published_get(&call, session, &visit->session));
    if (!visit->session.readable)
        return KVK_OK;
    call = step(search);
    kvr_manifest *manifest = &visit->session.manifest;
    bool belongs = false;
    /* Two probes that are near the secret's may still be too far apart. */
    const kvk_prompt kind = {.model = &search->secret.manifest.head.model,
                             .layout = search->prompt.layout};
    TRY(kvr_fits(&manifest->head, &kind, &belongs));
    TRY(kvr_fits(&manifest->head, &search->prompt, &visit->fits));
    return belongs ? kvr_agreed(&call, manifest, &search->prompt, &visit->agreed) : KVK_OK;
}

/* *found is NULL unless the key names a sound session with the prompt's first `count` tokens. */
static kvk_status follow(kvr_search *search, const char *key, int64_t count, kvr_response *seen,
                         kvr_visit **found)
{
    kvr_call call = step(search);
    kvr_entry entry;
    kvr_visit *visit = *found = NULL;
    TRY(kvr_entry_get(&call, key, &entry));
    *seen = entry.response;
    if (!entry.session[0])
        return KVK_OK;
    ALLOC(&search->memory, visit, 1);
    visit->entered = count;
    kvk_status status = examine(search, entry.session, visit);
    if (status == KVK_OK && visit->agreed >= count)
        *found = visit;
    else
        kvr_published_free(&visit->session);
    return status == KVK_DAMAGED || status == KVK_UNSUPPORTED ? KVK_OK : status;
}

static kvk_status descend(kvr_search *search, int64_t count, bool *moved)
{
    kvr_key key;
    kvr_visit *found = NULL;
    TRY(kvr_tokens_key(search, count, &key));
    TRY(follow(search, key.text, count, &search->next, &found));
    *moved = found != NULL;
    if (!found)
        return KVK_OK;
    if (search->depth == KVR_MAX_VISITS)
        kvr_published_free(&search->path[--search->depth]->session);
    search->path[search->depth++] = found;
    search->agreed = found->agreed;
    return KVK_OK;
}

/* The multiple of the highest power of two that is above `low` and at most `high`. */
static int64_t roundest(uint64_t low, uint64_t high)
{
    while ((high & (high - 1)) > low)
        high &= high - 1;
    return (int64_t)high;
}

/* Only the key after `agreed` ends a walk, so a missing shortcut costs time and nothing else. */
kvk_status kvr_search_walk(kvr_search *search)
{
    int64_t high = search->prompt.count;
    bool moved = search->secret.readable;
    while (moved && search->agreed < search->prompt.count) {
        TRY(descend(search, search->agreed + 1, &moved));
        for (bool leapt = !moved || search->depth <= KVR_SHALLOW;
             !leapt && search->agreed < high;) {
            int64_t count = roundest((uint64_t)search->agreed, (uint64_t)high);
            TRY(descend(search, count, &leapt));
            high = leapt ? high : count - 1;
        }
    }
    return KVK_OK;
}

static bool consider(kvr_search *search, kvr_visit *visit, int64_t limit)
{
    limit = min64(limit, visit->agreed);
    int64_t offered =
        visit->fits ? kvr_offered(&visit->session.manifest, &search->prompt, limit) : 0;
    if (offered <= search->offered)
        return false;
    search->best = visit;
    search->offered = offered;
    return true;
}

typedef struct point {
    int64_t limit, position;
    kvr_key key;
} point;

static kvk_status note_point(void *context, const kvr_listed *listed)
{
    point *highest = context;
    int64_t position = strtoll(strrchr(listed->key, '/') + 1, NULL, 10);
    if (position > highest->position && position <= highest->limit &&
        strlen(listed->key) < sizeof highest->key.text) {
        highest->position = position;
        memcpy(highest->key.text, listed->key, strlen(listed->key) + 1);
    }
    return KVK_OK;
}

/* Other sessions may have checkpoints among the tokens that this one was the first to have. */
static kvk_status consider_points(kvr_search *search, const kvr_visit *owner, int64_t limit)
{
    kvr_key folder;
    TRY(kvr_folder_key(owner->session.manifest.head.name, KVR_POINTS, &folder));
    limit = min64(limit, owner->agreed);
    for (int i = 0; i < MAX_STALE_POINTS && limit > search->offered; i++) {
        kvr_call call = step(search);
        point highest = {.limit = limit, .position = search->offered};
        kvr_visit *found = NULL;
        TRY(kvr_s3_list(call.remote->s3, folder.text, &call.limits, note_point, &highest));
        if (!highest.key.text[0])
            break;
        TRY(follow(search, highest.key.text, highest.position, &(kvr_response){0}, &found));
        if (found && consider(search, found, limit)) {
            kvr_visit *former = search->donor;
            search->donor = found;
            found = former;
        }
        if (found)
            kvr_published_free(&found->session);
        limit = search->offered >= highest.position ? 0 : highest.position - 1;
    }
    return KVK_OK;
}

kvk_status kvr_search_choose(kvr_search *search, int64_t limit)
{
    for (size_t i = search->depth; i-- > 0;)
        consider(search, search->path[i], limit);
    for (size_t i = search->depth; i-- > 0 && !kvr_goes_back(search->prompt.layout);)
        TRY(consider_points(search, search->path[i], limit));
    return KVK_OK;
}

void kvr_search_rewind(kvr_search *search)
{
    while (search->depth > 0)
        kvr_published_free(&search->path[--search->depth]->session);
    if (search->donor)
        kvr_published_free(&search->donor->session);
    arena_free(&search->memory);
    search->best = search->donor = NULL;
    search->agreed = search->offered = 0;
}

void kvr_search_free(kvr_search *search)
{
    kvr_search_rewind(search);
    kvr_published_free(&search->secret);
}
