/* LMDB trusts its own pages, so damage to them can crash it. Such a crash must not cost an answer:
 * inside GUARD it becomes KVK_DAMAGED, and so does every later GUARD, since the library's locks may
 * still be held. */
#ifndef SERVE_GUARD_H
#define SERVE_GUARD_H

#include "base/failure.h"

#include <setjmp.h>

/* Sets `status` to the result of a call that uses the store. Hold no lock inside it. */
#define GUARD(status, call)                                                                        \
    do {                                                                                           \
        sigjmp_buf guard_exit;                                                                     \
        if (sigsetjmp(guard_exit, 1) == 0)                                                         \
            (status) = guard_leave(guard_enter(&guard_exit) ? (call) : guard_refusal());           \
        else                                                                                       \
            (status) = guard_leave(guard_refusal());                                               \
    } while (0)

void guard_start(const char *store);

bool guard_enter(sigjmp_buf *way_out);
kvk_status guard_leave(kvk_status status);
kvk_status guard_refusal(void);

#endif
