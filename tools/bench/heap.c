/* The child's allocator is told to give nothing back, so that the anonymous pages which it has
 * gained by the end are its peak, however brief that was. */
#include "heap.h"

#include "worker.h"

#include <fcntl.h>
#include <limits.h>
#include <malloc.h>
#include <math.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

typedef struct job {
    void (*work)(void *context);
    void *context;
} job;

/* Unlike RssAnon in `status`, this count is exact. */
static double anonymous_bytes(void)
{
    static const char label[] = "\nAnonymous:";
    char text[4096] = "";
    int fd = open("/proc/self/smaps_rollup", O_RDONLY);
    insist(fd >= 0 && read(fd, text, sizeof text - 1) > 0, "read /proc/self/smaps_rollup");
    close(fd);
    const char *line = strstr(text, label);
    if (!line)
        die("/proc/self/smaps_rollup does not count anonymous memory");
    return strtod(line + strlen(label), NULL) * (double)KIB;
}

static double measure_job(void *context, uint32_t order)
{
    (void)order;
    const job *own = context;
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    malloc_trim(0);
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, INT_MAX);
    double before = anonymous_bytes();
    own->work(own->context);
    return fmax(anonymous_bytes() - before, (double)sysconf(_SC_PAGESIZE));
}

double heap_peak(void (*work)(void *context), void *context)
{
    worker child = worker_start(measure_job, &(job){work, context});
    worker_ask(&child, 0);
    double peak = worker_answer(&child);
    worker_stop(&child);
    return peak;
}
