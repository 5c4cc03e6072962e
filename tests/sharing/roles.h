/* What the suites about sharing have in common. All of it works on the fixture's `store`. */
#ifndef TESTS_ROLES_H
#define TESTS_ROLES_H

#include "internals.h"
#include "support/fixture.h"
#include "system/confine.h"
#include "system/intercept.h"
#include "system/peer.h"

#define LOCK_PATH STORE_PATH "/lock.mdb"

/* Long enough to pass through the code that waits. */
#define BRIEFLY_MS 20

/* A layout of 16 KiB a token. */
const kvk_layout *wide_layout(void);
#define WIDE_TOKENS_PER_MIB INT64_C(64)

/* Replaces `store` with a handle that does not sync. */
kvk_status reopen_as(kvk_access access, int64_t timeout_ms);

/* Opens it under a limit on address space, so that the map has at most SMALL_MAP_ROOM to spare,
 * and lifts the limit. */
void reopen_with_small_map(void);
#define SMALL_MAP_ROOM (4 * MIB)

/* Appends a token of plain_layout, to a session that nobody else changes meanwhile. */
kvk_status append_one(const char *name);

/* Replaces about this many MiB of the session "chat", of wide_layout(), under a window. */
void churn(int64_t mib);

/* "process 123 ", as messages have it. It lasts until the next call. */
const char *naming(pid_t pid);

/* Opens the store, begins `snapshots` snapshots and says so. When told to go on, it checks that
 * they still hold "chat" as it was, and ends without ending them. */
void hold_snapshots(peer parent, int64_t snapshots);

/* Appends a token to "chat". It says so in the middle of the commit, and waits to be told to go
 * on. A process opens the store first. */
void pause_in_commit(peer parent, int64_t unused);

/* Opens the store and appends a token to "other", waiting for as long as it takes. */
void append_to_other(peer parent, int64_t unused);

/* The only other process that has the store open. */
kvk_process the_other_process(void);
size_t count_other_processes(void);

#endif
