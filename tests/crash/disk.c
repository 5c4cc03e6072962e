#include "disk.h"

#include "support/expect.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    SECTOR = 512,
    MOST_NODES = 256
};

typedef struct contents {
    uint8_t *bytes;
    size_t size;
} contents;

typedef struct listing {
    size_t count;
    entry at[MOST_ENTRIES];
} listing;

struct disk {
    contents files[MOST_NODES];
    listing entries;
    event *unsynced; /* oldest first */
    size_t unsynced_count;
};

disk *disk_new(void)
{
    return allocate(sizeof(disk));
}

void disk_free(disk *drive)
{
    for (size_t i = 0; i < MOST_NODES; i++)
        free(drive->files[i].bytes);
    for (size_t i = 0; i < drive->unsynced_count; i++)
        free(drive->unsynced[i].data);
    free(drive->unsynced);
    free(drive);
}

static void resize(contents *file, size_t size)
{
    uint8_t *resized = realloc(file->bytes, size + 1);
    assert_that(resized, "no memory for the disk");
    if (size > file->size)
        memset(resized + file->size, 0, size - file->size);
    *file = (contents){resized, size};
}

static void change_file(contents *file, const event *change)
{
    if (change->kind == EVENT_RESIZE || change->offset + change->size > file->size)
        resize(file, change->offset + change->size);
    if (change->kind == EVENT_WRITE)
        memcpy(file->bytes + change->offset, change->data, change->size);
}

static void move_entry(listing *entries, const entry *from, const entry *to)
{
    size_t kept = 0;
    for (const entry *old = entries->at; old < entries->at + entries->count; old++)
        if (!same_place(old, to) && !(same_place(old, from) && old->node == from->node))
            entries->at[kept++] = *old;
    assert_that(kept < MOST_ENTRIES, "too many files");
    entries->at[kept] = *to;
    entries->count = kept + (to->directory != NO_NODE);
}

/* Makes an event permanent if a sync of `synced` covers it. Returns whether any of it is left. */
static bool settle(disk *drive, event *pending, node synced)
{
    static const entry nowhere = {.directory = NO_NODE};
    if (pending->kind != EVENT_MOVE) {
        if (pending->node != synced)
            return true;
        change_file(&drive->files[synced], pending);
        free(pending->data);
        return false;
    }
    if (pending->from.directory == synced) {
        move_entry(&drive->entries, &pending->from, &nowhere);
        pending->from = nowhere;
    }
    if (pending->to.directory == synced) {
        move_entry(&drive->entries, &nowhere, &pending->to);
        pending->to = nowhere;
    }
    return pending->from.directory != NO_NODE || pending->to.directory != NO_NODE;
}

static bool overlap(const event *a, const event *b)
{
    return a->kind == EVENT_WRITE && a->node == b->node && a->offset < b->offset + b->size &&
           b->offset < a->offset + a->size;
}

/* Older writes to the same bytes cannot come back afterwards. */
static void settle_last_write(disk *drive)
{
    event *last = &drive->unsynced[--drive->unsynced_count];
    for (event *old = drive->unsynced; old < last; old++)
        for (size_t i = 0; overlap(old, last) && i < last->size; i++)
            if (last->offset + i - old->offset < old->size)
                old->data[last->offset + i - old->offset] = last->data[i];
    settle(drive, last, last->node);
}

void disk_take(disk *drive, const event *next)
{
    assert_that(next->node < MOST_NODES && next->to.node < MOST_NODES, "too many files");
    if (next->kind == EVENT_SYNC_WRITE) {
        settle_last_write(drive);
    } else if (next->kind == EVENT_SYNC) {
        size_t kept = 0;
        for (size_t i = 0; i < drive->unsynced_count; i++)
            if (settle(drive, &drive->unsynced[i], next->node))
                drive->unsynced[kept++] = drive->unsynced[i];
        drive->unsynced_count = kept;
    } else {
        event *grown = realloc(drive->unsynced, (drive->unsynced_count + 1) * sizeof *next);
        assert_that(grown, "no memory for the disk");
        drive->unsynced = grown;
        drive->unsynced[drive->unsynced_count++] = *next;
    }
}

typedef struct image {
    const disk *drive;
    listing entries;
    rng *random;
    int percent;
    bool tears; /* each sector has a fate of its own, and not only each write */
} image;

static void put(int fd, const uint8_t *bytes, size_t size, size_t offset)
{
    if (size > 0)
        assert_equal(pwrite(fd, bytes, size, (off_t)offset), size);
}

static void put_some_sectors(const image *made, int fd, const event *change)
{
    size_t run = 0; /* where the sectors that survive begin */
    bool survives = rng_percent(made->random, made->percent);
    for (size_t at = 0, end = 0; at < change->size; at = end) {
        end = at + SECTOR - (change->offset + at) % SECTOR;
        if (made->tears ? rng_percent(made->random, made->percent) : survives)
            continue;
        put(fd, change->data + run, at - run, change->offset + run);
        run = end;
    }
    if (run < change->size)
        put(fd, change->data + run, change->size - run, change->offset + run);
}

static void make_file(const image *made, const char *path, node file)
{
    const disk *drive = made->drive;
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    assert_that(fd >= 0, "cannot create %s", path);
    put(fd, drive->files[file].bytes, drive->files[file].size, 0);
    for (size_t i = 0; i < drive->unsynced_count; i++) {
        const event *change = &drive->unsynced[i];
        if (change->kind == EVENT_MOVE || change->node != file)
            continue;
        /* A file can get its new size without the bytes. */
        off_t end = (off_t)(change->offset + change->size);
        bool resizes = change->kind == EVENT_RESIZE || end > lseek(fd, 0, SEEK_END);
        if (resizes && rng_percent(made->random, made->percent))
            assert_equal(ftruncate(fd, end), 0);
        if (change->kind == EVENT_WRITE)
            put_some_sectors(made, fd, change);
    }
    assert_equal(close(fd), 0);
}

/* NOLINTNEXTLINE(misc-no-recursion): at most MOST_ENTRIES deep */
static void make_directory(const image *made, const char *path, node directory)
{
    assert_equal(mkdir(path, 0700), 0);
    for (const entry *at = made->entries.at; at < made->entries.at + made->entries.count; at++) {
        char inner[PATH_MAX];
        snprintf(inner, sizeof inner, "%s/%s", path, at->name);
        if (at->directory == directory && at->is_directory)
            make_directory(made, inner, at->node);
        else if (at->directory == directory)
            make_file(made, inner, at->node);
    }
}

void disk_image(const disk *drive, const char *path, rng *random, int percent)
{
    image made = {drive, drive->entries, random, percent, rng_percent(random, 50)};
    for (size_t i = 0; i < drive->unsynced_count; i++) {
        const event *change = &drive->unsynced[i];
        if (change->kind == EVENT_MOVE && rng_percent(random, percent))
            move_entry(&made.entries, &change->from, &change->to);
    }
    make_directory(&made, path, ROOT_NODE);
}
