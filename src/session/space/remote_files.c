#include "session/space/remote_files.h"

#include "base/system.h"
#include "storage/index/catalog.h"
#include "storage/index/header.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#define HEX_DIGITS "0123456789abcdef"
#define CANNOT_ERASE "cannot erase what is left in \"remote\" in the store's directory"

/* How a note begins (remote/local/sync_state.c). */
#define BEFORE_NAME "\"content\":{\"session\":\""
#define BEFORE_DATE "\",\"created_ms\":"
#define NOTE_START_BYTES (256 + 6 * KVK_MAX_NAME)

/* Others add and remove files meanwhile, and what is of the wrong type is not ours. */
static kvk_status fail_unless_absent(void)
{
    return errno == ENOENT || errno == ENOTDIR || errno == ELOOP ? KVK_OK
                                                                 : fail_errno(CANNOT_ERASE);
}

typedef kvk_status visitor(const kvk_store *store, int folder, const char *name);

/* Visits what has a name of hexadecimal digits, and makes its removal durable. */
static kvk_status visit_all(const kvk_store *store, int parent, const char *name, visitor *visit)
{
    int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    DIR *items = folder >= 0 ? fdopendir(folder) : NULL;
    kvk_status status = items ? KVK_OK : fail_unless_absent();
    if (!items) {
        if (folder >= 0)
            close(folder);
        return status;
    }
    for (const struct dirent *item; status == KVK_OK && (item = readdir(items));)
        if (item->d_name[strspn(item->d_name, HEX_DIGITS)] == '\0')
            status = visit(store, folder, item->d_name);
    (void)file_sync(folder);
    closedir(items);
    return status;
}

static kvk_status remove_file(const kvk_store *store, int folder, const char *name)
{
    (void)store;
    return unlinkat(folder, name, 0) == 0 ? KVK_OK : fail_unless_absent();
}

typedef struct note {
    char session[KVK_MAX_NAME + 1];
    int64_t created_ms;
    bool is_current;
} note;

/* Reads one byte of a JSON string, or 0. Only control characters are written as numbers. */
static char next_byte(const char **text)
{
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    const char *at = (*text)++;
    if (at[0] != '\\' || at[1] == '\0')
        return at[0];
    if (strncmp(at, "\\u00", 4) == 0 && strnlen(at, 6) == 6) {
        *text = at + 6;
        return (char)strtol((const char[]){at[4], at[5], '\0'}, NULL, 16);
    }
    const char *letter = strchr(letters, *(*text)++);
    return meanings[letter ? (size_t)(letter - letters) : sizeof meanings - 1];
}

static bool note_parse(const char *text, note *found)
{
    const char *at = strstr(text, BEFORE_NAME);
    if (!at)
        return false;
    at += strlen(BEFORE_NAME);
    for (size_t size = 0; *at != '"'; size++)
        if (size == KVK_MAX_NAME || (found->session[size] = next_byte(&at)) == '\0')
            return false;
    if (found->session[0] == '\0' || strncmp(at, BEFORE_DATE, strlen(BEFORE_DATE)) != 0)
        return false;
    found->created_ms = strtoll(at + strlen(BEFORE_DATE), NULL, 10);
    return true;
}

/* A later session may have the same name. A damaged one may be the note's. */
static kvk_status judge_in(txn *in, void *context)
{
    note *found = context;
    stored_session session = {0};
    kvk_status status = name_find(in, found->session, &session.id);
    if (status == KVK_OK && session.id != 0)
        status = header_load(in, &session);
    found->is_current =
        status != KVK_OK || (session.id != 0 && session.header.created_ms == found->created_ms);
    return status == KVK_DAMAGED ? KVK_OK : status;
}

/* Each note is judged by a snapshot that is newer than itself. An empty one is being written. */
static kvk_status erase_note(const kvk_store *store, int folder, const char *name)
{
    char text[NOTE_START_BYTES + 1] = "";
    int file = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return fail_unless_absent();
    ssize_t size = read(file, text, NOTE_START_BYTES);
    close(file);
    if (size == 0)
        return KVK_OK;
    note found = {0};
    if (note_parse(text, &found))
        TRY(txn_read(store, judge_in, &found));
    return found.is_current ? KVK_OK : remove_file(store, folder, name);
}

static kvk_status erase_notes(const kvk_store *store, int folder, const char *name)
{
    return visit_all(store, folder, name, erase_note);
}

/* Nothing tells whose rows these are. A running pull has its folder locked. */
static kvk_status erase_downloads(const kvk_store *store, int folder, const char *name)
{
    int own = openat(folder, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (own < 0)
        return fail_unless_absent();
    kvk_status status = KVK_OK;
    if (flock(own, LOCK_EX | LOCK_NB) == 0) {
        status = visit_all(store, own, ".", remove_file);
        /* A child that was forked meanwhile shares the descriptor, and would keep the lock. */
        (void)flock(own, LOCK_UN);
    }
    close(own);
    return status;
}

kvk_status remote_files_erase(const kvk_store *store)
{
    int remote =
        openat(store->env->directory, "remote", O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (remote < 0)
        return fail_unless_absent();
    kvk_status status = visit_all(store, remote, "notes", erase_notes);
    if (status == KVK_OK)
        status = visit_all(store, remote, "pulls", erase_downloads);
    close(remote);
    return status;
}
