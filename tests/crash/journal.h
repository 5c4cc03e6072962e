/* A log of all that the process does to the files under one directory. */
#ifndef TESTS_CRASH_JOURNAL_H
#define TESTS_CRASH_JOURNAL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    ROOT_NODE = 0,
    NO_NODE = -1,
    NAME_BYTES = 48,
    MOST_ENTRIES = 64
};

/* Files and directories are numbered as they appear, and no number is used twice. */
typedef int node;

typedef struct entry {
    node directory; /* NO_NODE if there is no entry */
    char name[NAME_BYTES];
    node node;
    bool is_directory;
} entry;

typedef enum event_kind {
    EVENT_WRITE,
    EVENT_RESIZE,
    EVENT_MOVE, /* a rename; with no `from` a creation, and with no `to` a removal */
    EVENT_SYNC,
    EVENT_SYNC_WRITE /* of the write just before it, whose descriptor has O_DSYNC */
} event_kind;

typedef struct event {
    event_kind kind;
    node node;
    size_t offset, size; /* a resize has only a size */
    uint8_t *data;
    bool is_hole; /* a write of zeros, which stands for a punch */
    entry from, to;
} event;

/* Starts afresh, for a directory that is empty. */
void journal_begin(const char *root);

/* Logs between these two calls. The caller frees the events, and the data of each. */
void journal_resume(void);
event *journal_pause(size_t *count);

bool same_place(const entry *a, const entry *b);

#endif
