/* Plain files of one session, with no checksums: the floor, and the two ways that engines save. */
#include "keeper.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CHUNK_TOKENS 256
#define WRITE_BYTES (8 * MIB)

typedef struct files {
    int directory;
    int flat; /* stays open between appends */
    bool synced;
} files;

typedef struct file_name {
    char text[32];
} file_name;

static file_name name_of(size_t number, const char *ending)
{
    file_name made;
    (void)snprintf(made.text, sizeof made.text, "%zu%s", number, ending);
    return made;
}

static int open_file(const files *in, size_t number, const char *ending)
{
    int fd = openat(in->directory, name_of(number, ending).text, O_RDWR | O_CREAT, 0600);
    insist(fd >= 0, "open a file");
    return fd;
}

static void sync_file(const files *in, int fd)
{
    insist(!in->synced || fdatasync(fd) == 0, "sync a file");
}

/* The disk starts on each piece while the next is copied. */
static void write_at(const files *in, int fd, const uint8_t *bytes, size_t size, size_t offset)
{
    for (size_t done = 0; done < size;) {
        off_t place = (off_t)(offset + done);
        ssize_t written = pwrite(fd, bytes + done, smaller(size - done, WRITE_BYTES), place);
        insist(written > 0, "write a file");
        if (in->synced && size > WRITE_BYTES)
            sync_file_range(fd, place, written, SYNC_FILE_RANGE_WRITE);
        done += (size_t)written;
    }
}

static void read_at(const files *in, size_t number, uint8_t *out, size_t size, size_t offset)
{
    int fd = open_file(in, number, "");
    posix_fadvise(fd, 0, 0, POSIX_FADV_SEQUENTIAL);
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd, out + done, size - done, (off_t)(offset + done));
        insist(got > 0, "read a file");
        done += (size_t)got;
    }
    close(fd);
}

static void *open_files(const path *directory, kvk_durability durability)
{
    files *made = allocate(sizeof *made);
    *made = (files){open(directory->text, O_RDONLY), -1, durability != KVK_NO_SYNC};
    insist(made->directory >= 0, "open a directory");
    return made;
}

static void close_files(void *self)
{
    files *in = self;
    if (in->flat >= 0)
        close(in->flat);
    close(in->directory);
    free(in);
}

static void append_flat(void *self, stream *to, const uint8_t *tokens, size_t count)
{
    files *in = self;
    size_t size = token_bytes(to->shape);
    if (in->flat < 0)
        in->flat = open_file(in, 0, "");
    write_at(in, in->flat, tokens, count * size, (size_t)ring_slot(to, to->position) * size);
    sync_file(in, in->flat);
    stream_advance(to, count);
}

/* Each file from the one with the first new token on is written aside, synced and renamed. */
static void replace_files(const files *in, stream *to, const uint8_t *tokens, size_t count,
                          size_t tokens_each)
{
    size_t size = token_bytes(to->shape);
    const uint8_t *all = tokens - held_bytes(to);
    size_t first = held_tokens(to) / tokens_each;
    stream_advance(to, count);
    for (size_t i = first; i * tokens_each < held_tokens(to); i++) {
        int fd = open_file(in, i, ".new");
        write_at(in, fd, all + i * tokens_each * size,
                 smaller(tokens_each, held_tokens(to) - i * tokens_each) * size, 0);
        close(fd);
    }
    for (size_t i = first; i * tokens_each < held_tokens(to); i++) {
        int fd = open_file(in, i, ".new");
        sync_file(in, fd);
        close(fd);
        insist(renameat(in->directory, name_of(i, ".new").text, in->directory,
                        name_of(i, "").text) == 0,
               "rename a file");
    }
    sync_file(in, in->directory);
}

static void append_whole(void *self, stream *to, const uint8_t *tokens, size_t count)
{
    replace_files(self, to, tokens, count, held_tokens(to) + count);
}

static void append_chunks(void *self, stream *to, const uint8_t *tokens, size_t count)
{
    replace_files(self, to, tokens, count, CHUNK_TOKENS);
}

static void read_flat(const share *own)
{
    size_t size = token_bytes(own->from->shape);
    size_t count = (size_t)(own->positions.end - own->positions.begin);
    size_t slot = (size_t)ring_slot(own->from, own->positions.begin);
    size_t before_wrap = smaller(count, (size_t)own->from->window - slot);
    read_at(own->self, 0, own->out, before_wrap * size, slot * size);
    if (before_wrap < count)
        read_at(own->self, 0, own->out + before_wrap * size, (count - before_wrap) * size, 0);
}

static void read_chunks(const share *own)
{
    size_t size = token_bytes(own->from->shape);
    size_t count = (size_t)(own->positions.end - own->positions.begin);
    for (size_t done = 0; done < count; done += CHUNK_TOKENS)
        read_at(own->self, ((size_t)own->positions.begin + done) / CHUNK_TOKENS,
                own->out + done * size, smaller(CHUNK_TOKENS, count - done) * size, 0);
}

static void restore_flat(void *self, const stream *from, uint8_t *cache, uint32_t threads)
{
    restore_in_shares((share){self, from, .out = cache}, threads, 1, read_flat);
}

static void restore_chunks(void *self, const stream *from, uint8_t *cache, uint32_t threads)
{
    restore_in_shares((share){self, from, .out = cache}, threads, CHUNK_TOKENS, read_chunks);
}

const keeper FLAT_FILE = {
    "flat file", "flat file, 2 threads", open_files, append_flat, restore_flat, NULL, close_files};
const keeper WHOLE_FILE = {
    "whole file", "whole file, 2 threads", open_files, append_whole, restore_flat, NULL,
    close_files};
const keeper CHUNK_FILES = {"chunk files", "chunk files, 2 threads", open_files,
                            append_chunks, restore_chunks,           NULL,
                            close_files};
