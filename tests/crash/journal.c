/* Writes and syncs are logged as they are called. Entries and sizes are logged by looking at the
 * tree before and after every call, which also catches what libc does inside mkostemp(). */
#include "journal.h"

#include "calls.h"
#include "support/expect.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

typedef struct file {
    entry entry;
    ino_t inode;
    size_t size;
} file;

/* The root comes first, and a directory before what is in it. */
typedef struct tree {
    size_t count;
    file files[MOST_ENTRIES];
} tree;

static const entry nowhere = {.directory = NO_NODE};

static struct {
    const char *root;
    dev_t device;
    tree known;
    node last_node;
    event *events;
    size_t count;
} journal;

bool same_place(const entry *a, const entry *b)
{
    return a->directory == b->directory && strcmp(a->name, b->name) == 0;
}

static void log_event(event made)
{
    event *grown = realloc(journal.events, (journal.count + 1) * sizeof made);
    assert_that(grown, "no memory for the journal");
    journal.events = grown;
    journal.events[journal.count++] = made;
}

static file *find_inode(tree *in, ino_t inode)
{
    for (size_t i = 0; i < in->count; i++)
        if (in->files[i].inode == inode)
            return &in->files[i];
    return NULL;
}

static void add_file(tree *to, file added)
{
    assert_that(to->count < MOST_ENTRIES, "too many files");
    to->files[to->count++] = added;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most MOST_ENTRIES deep */
static void list_directory(const char *path, node directory, tree *seen)
{
    DIR *listing = opendir(path);
    assert_that(listing, "cannot list %s", path);
    for (const struct dirent *item = readdir(listing); item; item = readdir(listing)) {
        if (strcmp(item->d_name, ".") == 0 || strcmp(item->d_name, "..") == 0)
            continue;
        char inner[PATH_MAX];
        struct stat status;
        snprintf(inner, sizeof inner, "%s/%s", path, item->d_name);
        assert_equal(lstat(inner, &status), 0);
        assert_that(strlen(item->d_name) < NAME_BYTES && !find_inode(seen, status.st_ino),
                    "the journal cannot follow %s", inner);
        const file *known = find_inode(&journal.known, status.st_ino);
        entry made = {.directory = directory,
                      .node = known ? known->entry.node : ++journal.last_node,
                      .is_directory = S_ISDIR(status.st_mode)};
        memcpy(made.name, item->d_name, strlen(item->d_name));
        add_file(seen, (file){made, status.st_ino, made.is_directory ? 0 : (size_t)status.st_size});
        if (made.is_directory)
            list_directory(inner, made.node, seen);
    }
    closedir(listing);
}

static bool is_taken(const tree *in, const entry *where)
{
    for (size_t i = 0; i < in->count; i++)
        if (same_place(&in->files[i].entry, where))
            return true;
    return false;
}

static void log_move(const entry *from, const entry *to)
{
    log_event((event){.kind = EVENT_MOVE, .from = *from, .to = *to});
}

static void log_differences(void)
{
    tree seen = {1, {journal.known.files[0]}};
    list_directory(journal.root, ROOT_NODE, &seen);
    /* A file that was replaced goes with the rename, and not in a step of its own. */
    for (const file *old = journal.known.files; old < journal.known.files + journal.known.count;
         old++)
        if (!find_inode(&seen, old->inode) && !is_taken(&seen, &old->entry))
            log_move(&old->entry, &nowhere);
    for (const file *now = seen.files; now < seen.files + seen.count; now++) {
        const file *old = find_inode(&journal.known, now->inode);
        if (!old || !same_place(&old->entry, &now->entry))
            log_move(old ? &old->entry : &nowhere, &now->entry);
        if (now->size != (old ? old->size : 0))
            log_event((event){EVENT_RESIZE, now->entry.node, .size = now->size});
    }
    for (size_t i = 0; i < journal.known.count; i++) {
        const file *old = &journal.known.files[i];
        if (old->entry.directory == NO_NODE && !find_inode(&seen, old->inode))
            add_file(&seen, *old);
    }
    journal.known = seen;
}

static file *find_descriptor(int fd)
{
    struct stat status;
    assert_equal(fstat(fd, &status), 0);
    if (status.st_dev != journal.device)
        return NULL;
    /* A file that was made with no name may get one later. */
    if (status.st_nlink == 0 && !find_inode(&journal.known, status.st_ino))
        add_file(&journal.known,
                 (file){{NO_NODE, .node = ++journal.last_node}, .inode = status.st_ino});
    return find_inode(&journal.known, status.st_ino);
}

static void log_write(int fd, off_t offset, const struct iovec *parts, size_t bytes)
{
    file *written = find_descriptor(fd);
    if (!written)
        return;
    event made = {EVENT_WRITE, written->entry.node, (size_t)offset, bytes, .data = allocate(bytes)};
    for (size_t done = 0; done < bytes; done += parts++->iov_len)
        memcpy(made.data + done, parts->iov_base,
               parts->iov_len < bytes - done ? parts->iov_len : bytes - done);
    log_event(made);
    if (made.offset + bytes > written->size)
        written->size = made.offset + bytes;
    if (fcntl(fd, F_GETFL) & O_DSYNC)
        log_event((event){EVENT_SYNC_WRITE, .node = made.node});
}

static void log_punch(int fd, off_t offset, off_t bytes)
{
    const file *punched = find_descriptor(fd);
    if (!punched || (size_t)offset >= punched->size)
        return;
    size_t size =
        (size_t)(offset + bytes) < punched->size ? (size_t)bytes : punched->size - (size_t)offset;
    log_event((event){EVENT_WRITE, punched->entry.node, (size_t)offset, size,
                      .data = allocate(size), .is_hole = true});
}

static void log_sync(int fd)
{
    const file *synced = find_descriptor(fd);
    if (synced)
        log_event((event){EVENT_SYNC, .node = synced->entry.node});
}

void journal_begin(const char *root)
{
    struct stat status;
    assert_equal(stat(root, &status), 0);
    journal.root = root;
    journal.device = status.st_dev;
    journal.known = (tree){1, {{.entry = nowhere, .inode = status.st_ino}}};
    journal.last_node = ROOT_NODE;
}

void journal_resume(void)
{
    static const call_watcher watcher = {log_differences, log_write, log_sync, log_punch};
    journal.events = NULL;
    journal.count = 0;
    calls_watch(&watcher);
}

event *journal_pause(size_t *count)
{
    calls_watch(NULL);
    log_differences();
    *count = journal.count;
    return journal.events;
}
