/* Preloaded, it makes a process find that a day has passed once the file $LATE_CLOCK_FILE exists,
 * as if it had been stopped for so long. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved */
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = (int)syscall(SYS_clock_gettime, clock, now);
    const char *file = getenv("LATE_CLOCK_FILE");
    if (clock == CLOCK_BOOTTIME && file && access(file, F_OK) == 0)
        now->tv_sec += (time_t)24 * 60 * 60;
    return result;
}
