/* Small disks, and what a store takes of its disk. */
#ifndef TESTS_DISK_SPACE_H
#define TESTS_DISK_SPACE_H

#include "support/fixture.h"

#define TOKEN_BYTES (16 * KIB)

const kvk_layout *wide_layout(void);

/* A fixture: the store is open on a disk of 16 MiB. That is a tmpfs, or with KVKEEP_TEST_EXT4=1,
 * which needs root and a loop device, ext4. */
void enter_small_disk(void);
void leave_small_disk(void);

/* Grows the file "filler" until only `room` bytes are free. */
void fill_disk_except(int64_t room);

int64_t disk_available(void);

/* What data.mdb and lock.mdb take of the disk. */
int64_t store_disk_bytes(void);

/* A session of this many bytes, in tokens of TOKEN_BYTES. */
#define grow_bytes(name, bytes) grow((name), wide_layout(), (bytes) / TOKEN_BYTES)

/* It lasts until the next call. */
const char *numbered(int64_t number);

void delete_session(const char *name);

#endif
