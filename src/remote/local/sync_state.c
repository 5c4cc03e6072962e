#include "remote/local/sync_state.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#define MEMBERS "{s:s, s:I, s:I, s:I, s:I, s:I, s:o, s:s%}"

enum {
    MAX_NOTE = 3 * KVK_MAX_MANIFEST
};

/* Notes are spread over 256 folders, so that tidying one stays cheap. */
static bool open_shard(const kvk_store *store, const kvr_hex *name, bool create, kvr_folder *shard)
{
    kvr_folder notes;
    shard->fd = -1;
    bool opened =
        kvr_folder_open(store, "notes", create, &notes) &&
        kvr_folder_enter(&notes, (char[]){name->text[0], name->text[1], '\0'}, create, shard);
    kvr_folder_close(&notes);
    return opened;
}

/* NULL if it is missing or damaged. */
static json_t *load(const kvr_folder *shard, const char *name)
{
    struct stat file;
    json_t *json = NULL;
    if (fstatat(shard->fd, name, &file, 0) != 0 || file.st_size == 0 || file.st_size > MAX_NOTE)
        return NULL;
    char *text = malloc((size_t)file.st_size);
    if (text && kvr_folder_read(shard, name, 0, text, (size_t)file.st_size))
        (void)kvr_unseal(text, (size_t)file.st_size, &json);
    free(text);
    return json;
}

static bool hashes_to(const kvr_local *local, const kvr_stream *own, kvk_range range,
                      uint8_t *buffer, const kvr_hash *expected)
{
    kvr_hash hash;
    return kvr_local_hash(local, own, range, buffer, &hash) == KVK_OK && same_hash(&hash, expected);
}

/* All the ids, which are small, or the newest piece of anything else that is still whole. */
static bool pieces_hold(const kvr_local *local, const kvr_stream *own, const kvr_stream *noted,
                        uint8_t *buffer)
{
    for (size_t i = noted->piece_count; i-- > 0;) {
        const kvr_piece *piece = &noted->pieces[i];
        if (!kvr_holds_all(own, piece->range))
            continue;
        if (!hashes_to(local, own, piece->range, buffer, &piece->hash))
            return false;
        if (own->kind != KVR_IDS)
            break;
    }
    return true;
}

/* A data file that was put back from a backup can reach the same epoch with other tokens. */
static bool tokens_hold(const kvr_local *local, const kvr_manifest *noted, const json_t *witnesses)
{
    kvk_range last = {noted->head.position - 1, noted->head.position};
    uint8_t *buffer = malloc(KVR_MAX_OBJECT);
    bool hold = buffer && local->session->position >= last.end;
    for (size_t i = KVR_IDS; hold && i < noted->first_state; i++) {
        const kvr_stream *own = &local->manifest.streams[i];
        const char *hex = json_string_value(json_array_get(witnesses, i - KVR_IDS));
        kvr_hash witness;
        hold = pieces_hold(local, own, &noted->streams[i], buffer) &&
               (!kvr_holds_all(own, last) || (hex && kvr_hex_read(hex, &witness, sizeof witness) &&
                                              hashes_to(local, own, last, buffer, &witness)));
    }
    free(buffer);
    return hold;
}

static void judge(const kvr_local *local, const kvr_folder *shard, kvr_sync_state *last_sync)
{
    const kvk_session *now = local->session;
    const char *name = NULL;
    json_int_t created = 0, changed = 0, revision = 0, epoch = 0, inode = 0;
    json_t *witnesses = NULL;
    if (json_unpack(last_sync->json, MEMBERS, "session", &name, "created_ms", &created,
                    "changed_ms", &changed, "revision", &revision, "epoch", &epoch, "inode", &inode,
                    "witnesses", &witnesses, "manifest", &last_sync->text, &last_sync->size) != 0 ||
        now->created_ms != created || now->changed_ms < changed || now->revision < revision ||
        (now->revision == revision && now->changed_ms != changed) ||
        kvr_manifest_read(last_sync->text, last_sync->size, &last_sync->manifest) != KVK_OK)
        return;
    bool same_epoch = now->epoch == epoch;
    last_sync->unchanged = now->revision == revision;
    if (!last_sync->unchanged && same_epoch &&
        (kvk_check(now, NULL, &last_sync->manifest.head.layout) != KVK_OK ||
         !tokens_hold(local, &last_sync->manifest, witnesses)))
        return;
    last_sync->known = true;
    last_sync->grown =
        last_sync->unchanged || (same_epoch && inode == (json_int_t)shard->data.st_ino);
}

void kvr_sync_state_recall(const kvk_remote *remote, const kvk_store *store, const kvr_local *local,
                           kvr_sync_state *last_sync)
{
    *last_sync = (kvr_sync_state){0};
    kvr_hex name;
    kvr_folder shard = {.fd = -1};
    if (kvr_file_name(remote, local->session->name, &name) == KVK_OK &&
        open_shard(store, &name, false, &shard) && (last_sync->json = load(&shard, name.text)))
        judge(local, &shard, last_sync);
    kvr_folder_close(&shard);
}

/* The hash of the last token in each stream. */
static json_t *witnesses_of(const kvr_local *local)
{
    const kvr_manifest *own = &local->manifest;
    kvk_range last = {own->head.position - 1, own->head.position};
    uint8_t *buffer = malloc(KVR_MAX_OBJECT);
    json_t *list = buffer ? json_array() : NULL;
    for (size_t i = KVR_IDS; list && i < own->first_state; i++) {
        kvr_hash hash;
        bool taken = kvr_holds_all(&own->streams[i], last) &&
                     kvr_local_hash(local, &own->streams[i], last, buffer, &hash) == KVK_OK;
        list = kvr_appended(list, json_string(taken ? kvr_hex_of(&hash).text : ""));
    }
    free(buffer);
    return list;
}

static void remove_if_orphaned(void *snapshot, const kvr_folder *shard, const char *name)
{
    json_t *json = load(shard, name);
    const char *of = json_string_value(json_object_get(json, "session"));
    const kvk_session *session = NULL;
    if (of && kvk_find(snapshot, of, &session) == KVK_NOT_FOUND)
        (void)unlinkat(shard->fd, name, 0);
    json_decref(json);
}

/* The snapshot of a long push would not know the sessions that have come since. */
static void tidy(kvk_store *store, const kvr_folder *shard)
{
    kvk_snapshot *snapshot = NULL;
    if (kvk_snapshot_begin(store, NULL, &snapshot) == KVK_OK)
        kvr_folder_visit(shard, remove_if_orphaned, snapshot);
    kvk_snapshot_end(snapshot);
}

void kvr_sync_state_keep(const kvk_remote *remote, kvk_store *store, const kvr_local *local,
                         const char *text, size_t size)
{
    const kvk_session *now = local->session;
    kvr_hex name;
    kvr_folder shard = {.fd = -1};
    char *sealed = NULL;
    size_t sealed_size = 0;
    if (kvr_file_name(remote, now->name, &name) == KVK_OK &&
        open_shard(store, &name, true, &shard) &&
        kvr_seal(json_pack(MEMBERS, "session", now->name, "created_ms", (json_int_t)now->created_ms,
                           "changed_ms", (json_int_t)now->changed_ms, "revision",
                           (json_int_t)now->revision, "epoch", (json_int_t)now->epoch, "inode",
                           (json_int_t)shard.data.st_ino, "witnesses", witnesses_of(local),
                           "manifest", text, size),
                 &sealed, &sealed_size) == KVK_OK) {
        bool is_new = faccessat(shard.fd, name.text, F_OK, 0) != 0;
        if (is_new && name.text[2] == '0')
            tidy(store, &shard);
        (void)kvr_folder_write(&shard, name.text, sealed, sealed_size);
    }
    free(sealed);
    kvr_folder_close(&shard);
}

void kvr_sync_state_free(kvr_sync_state *last_sync)
{
    json_decref(last_sync->json);
    kvr_manifest_free(&last_sync->manifest);
    *last_sync = (kvr_sync_state){0};
}
