#include "remote/prefix/prefix.h"

#include <stdio.h>

kvk_status kvr_entry_get(const kvr_call *call, const char *key, kvr_entry *entry)
{
    *entry = (kvr_entry){0};
    kvr_request get = {
        .method = KVR_GET, .key = key, .buffer = entry->session, .room = KVK_MAX_NAME};
    kvk_status status = kvr_send(call, get, &entry->response);
    entry->session[status == KVK_OK && !entry->response.missing ? entry->response.size : 0] = '\0';
    return status == KVK_DAMAGED ? KVK_OK : status;
}

kvk_status kvr_entry_put(const kvr_call *call, const char *key, const char *session,
                         const kvr_response *seen, bool *refused)
{
    kvr_request put = {.method = KVR_PUT,
                       .key = key,
                       .body = session,
                       .body_size = strlen(session),
                       .if_match = seen && !seen->missing && seen->etag[0] ? seen->etag : NULL,
                       .if_absent = seen && seen->missing};
    kvr_response response;
    TRY(kvr_send(call, put, &response));
    if (refused)
        *refused = response.refused;
    return KVK_OK;
}

kvk_status kvr_tokens_key(const kvr_search *search, int64_t count, kvr_key *key)
{
    const kvk_prompt *prompt = &search->prompt;
    size_t spans = 0;
    while (spans < prompt->span_count && prompt->spans[spans].positions.begin < count)
        spans++;
    kvr_hash parts[2], hash;
    TRY(kvr_hash_of(prompt->ids, (size_t)count * sizeof *prompt->ids, &parts[0]));
    TRY(kvr_hash_of(prompt->spans, spans * sizeof *prompt->spans, &parts[1]));
    TRY(kvr_hash_of(parts, sizeof parts, &hash));
    TRY(kvr_hash_with_key(&search->secret.manifest.lineage, &hash));
    (void)snprintf(key->text, sizeof key->text, KVR_INDEX "tokens/%s", kvr_hex_of(&hash).text);
    return KVK_OK;
}

kvk_status kvr_folder_key(const char *session, const char *rest, kvr_key *key)
{
    kvr_hash hash;
    TRY(kvr_hash_of(session, strlen(session), &hash));
    (void)snprintf(key->text, sizeof key->text, KVR_INDEX "%s/%s", kvr_hex_of(&hash).text, rest);
    return KVK_OK;
}

kvk_status kvr_index_in_use(const kvr_call *call, const char *key, bool *used)
{
    kvr_entry entry;
    kvr_response response = {.missing = true};
    TRY(kvr_entry_get(call, key, &entry));
    kvr_key manifest = kvr_session_key(entry.session);
    if (entry.session[0])
        TRY(kvr_send(call, (kvr_request){.method = KVR_HEAD, .key = manifest.text}, &response));
    *used = !response.missing;
    return KVK_OK;
}
