#include "storage/env/reserve.h"

#include "storage/platform.h"

#include <unistd.h>

/* It changes in steps, so that a store that grows or shrinks seldom has to touch it. */
#define STEP_BYTES ((uint64_t)64 << 10U)

void reserve_keep(const env *shared, uint64_t bytes, uint64_t available)
{
    struct stat file;
    if (fstat(shared->lock_file, &file) != 0)
        return;
    uint64_t size = (uint64_t)file.st_size;
    uint64_t blocks = (uint64_t)file.st_blocks * 512;
    uint64_t kept = blocks > size ? blocks - size : 0;
    if (kept > bytes + bytes / 8 + STEP_BYTES)
        reserve_release(shared);
    else if (kept + STEP_BYTES / 2 >= bytes || available == 0)
        return;
    size_signal signal;
    platform_hold_size_signal(&signal);
    (void)platform_set_aside(shared->lock_file, size,
                             bytes < kept + available ? bytes : kept + available);
    platform_drop_size_signal(&signal);
}

void reserve_release(const env *shared)
{
    struct stat file;
    if (fstat(shared->lock_file, &file) == 0 && ftruncate(shared->lock_file, file.st_size) != 0)
        return;
}
