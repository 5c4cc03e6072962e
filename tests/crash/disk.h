/* A disk that keeps what was synced, and of the rest whatever it likes.
 *
 * A file's sync covers its bytes and its size, but not its name; that needs its directory's. Until
 * then each sector, size and entry survives or not by itself. A sector and a rename are atomic.
 * A hole is a write of zeros. */
#ifndef TESTS_CRASH_DISK_H
#define TESTS_CRASH_DISK_H

#include "journal.h"

#include "support/random.h"

typedef struct disk disk;

disk *disk_new(void);
void disk_free(disk *drive);

/* Takes the next event of a journal, with its data. */
void disk_take(disk *drive, const event *next);

/* Makes the directory `path` as a power cut could leave it now, with about `percent` of all that
 * is not synced. */
void disk_image(const disk *drive, const char *path, rng *random, int percent);

#endif
