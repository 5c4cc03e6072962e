#include "storage/platform.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#ifdef __linux__
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#else
#include <sys/mount.h>
#endif

static int64_t clock_ms(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

int64_t platform_now(void)
{
    return clock_ms(CLOCK_MONOTONIC);
}

int64_t platform_date(void)
{
    return clock_ms(CLOCK_REALTIME);
}

int64_t platform_deadline(int64_t timeout_ms)
{
    return timeout_ms < 0 || timeout_ms > NO_DEADLINE / 4 ? NO_DEADLINE
                                                          : platform_now() + timeout_ms;
}

void platform_sleep(int64_t microseconds)
{
    struct timespec pause = {microseconds / 1000000, microseconds % 1000000 * 1000};
    nanosleep(&pause, NULL);
}

bool platform_wait(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t deadline)
{
    if (deadline == NO_DEADLINE) {
        pthread_cond_wait(condition, mutex);
        return true;
    }
    int64_t left = deadline - platform_now();
    if (left <= 0)
        return false;
    /* Not every system can wait on the monotonic clock. */
    int64_t until = platform_date() + left;
    struct timespec date = {until / 1000, until % 1000 * 1000000};
    pthread_cond_timedwait(condition, mutex, &date);
    return true;
}

static uint64_t limit_of(uint8_t resource)
{
    struct rlimit limit;
    bool limited = getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
    return limited ? limit.rlim_cur : SIZE_MAX;
}

size_t platform_address_limit(void)
{
    return limit_of(RLIMIT_AS);
}

bool platform_can_map(size_t bytes)
{
    void *probe = mmap(NULL, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return probe != MAP_FAILED && munmap(probe, bytes) == 0;
}

#ifdef __linux__
#define FUSE_MAGIC 0x65735546U

/* FUSE serves local disks too, so only the type in the table of mounts can tell. */
static const char *network_fuse_kind(int fd)
{
    static const char *const kinds[] = {"sshfs",   "s3fs",      "gcsfuse",   "rclone",
                                        "goofys",  "geesefs",   "glusterfs", "ceph",
                                        "juicefs", "seaweedfs", "blobfuse",  "mountpoint-s3",
                                        "davfs",   "curlftpfs", "mfs",       "gvfsd"};
    struct stat file;
    FILE *mounts = fstat(fd, &file) == 0 ? fopen("/proc/self/mountinfo", "re") : NULL;
    if (!mounts)
        return NULL;
    char device[32];
    (void)snprintf(device, sizeof device, " %u:%u ", major(file.st_dev), minor(file.st_dev));
    const char *found = NULL;
    char *line = NULL;
    size_t capacity = 0;
    while (!found && getline(&line, &capacity, mounts) > 0) {
        const char *type = strstr(line, device) ? strstr(line, " - fuse") : NULL;
        for (size_t i = 0; type && i < sizeof kinds / sizeof *kinds; i++)
            found = strstr(type, kinds[i]) ? kinds[i] : found;
    }
    free(line);
    (void)fclose(mounts);
    return found;
}

const char *platform_network_kind(int fd)
{
    static const struct {
        uint32_t magic;
        const char *kind;
    } kinds[] = {{0x6969, "NFS"},       {0x517B, "SMB"},       {0xFF534D42, "SMB"},
                 {0xFE534D42, "SMB"},   {0x00C36400, "Ceph"},  {0x5346414F, "AFS"},
                 {0x6B414653, "AFS"},   {0x73757245, "Coda"},  {0x0BD00BD0, "Lustre"},
                 {0x47504653, "GPFS"},  {0x7461636F, "OCFS2"}, {0x01161970, "GFS2"},
                 {0x19830326, "BeeGFS"}};
    struct statfs system;
    if (fstatfs(fd, &system) != 0)
        return NULL;
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
        if (kinds[i].magic == (uint32_t)system.f_type)
            return kinds[i].kind;
    return (uint32_t)system.f_type == FUSE_MAGIC ? network_fuse_kind(fd) : NULL;
}
#else
const char *platform_network_kind(int fd)
{
    struct statfs system;
    return fstatfs(fd, &system) == 0 && !(system.f_flags & MNT_LOCAL) ? "remote" : NULL;
}
#endif

int platform_reserve(int fd, size_t bytes)
{
#ifdef __APPLE__
    (void)fd;
    (void)bytes;
    return 0;
#else
    return posix_fallocate(fd, 0, (off_t)bytes);
#endif
}

bool platform_disk(int fd, uint64_t *size, uint64_t *available)
{
    struct statvfs disk;
    if (fstatvfs(fd, &disk) != 0 || disk.f_blocks == 0)
        return false;
    *size = (uint64_t)disk.f_blocks * disk.f_frsize;
    *available = (uint64_t)disk.f_bavail * disk.f_frsize;
    return true;
}

uint64_t platform_next_data(int fd, uint64_t offset)
{
    off_t found = lseek(fd, (off_t)offset, SEEK_DATA);
    if (found < 0)
        return errno == ENXIO ? UINT64_MAX : offset;
    return (uint64_t)found;
}

#ifdef __linux__
static int allocate(int fd, unsigned mode, uint64_t offset, uint64_t bytes)
{
    while (fallocate(fd, (int)(mode | FALLOC_FL_KEEP_SIZE), (off_t)offset, (off_t)bytes) != 0)
        if (errno != EINTR)
            return errno == ENOSYS || errno == EINVAL ? ENOTSUP : errno;
    return 0;
}

int platform_punch(int fd, uint64_t offset, uint64_t bytes)
{
    return allocate(fd, FALLOC_FL_PUNCH_HOLE, offset, bytes);
}

int platform_set_aside(int fd, uint64_t offset, uint64_t bytes)
{
    return allocate(fd, 0, offset, bytes);
}
#else
int platform_punch(int fd, uint64_t offset, uint64_t bytes)
{
#ifdef F_PUNCHHOLE
    struct fpunchhole hole = {.fp_offset = (off_t)offset, .fp_length = (off_t)bytes};
    if (fcntl(fd, F_PUNCHHOLE, &hole) == 0)
        return 0;
    return errno == EINVAL || errno == ENOTTY ? ENOTSUP : errno;
#else
    (void)fd;
    (void)offset;
    (void)bytes;
    return ENOTSUP;
#endif
}

int platform_set_aside(int fd, uint64_t offset, uint64_t bytes)
{
    (void)fd;
    (void)offset;
    (void)bytes;
    return ENOTSUP;
}
#endif

int platform_short_write_cause(int fd)
{
    /* A write can take its blocks 2 MiB at a time, and leave nearly that many. */
    const uint64_t little = 4U << 20U;
    struct stat file;
    uint64_t size = 0;
    uint64_t available = 0;
    if (fstat(fd, &file) == 0 && (uint64_t)file.st_size >= limit_of(RLIMIT_FSIZE))
        return EFBIG;
    return platform_disk(fd, &size, &available) && available < little ? ENOSPC : EIO;
}

static sigset_t size_signal_set(void)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGXFSZ);
    return set;
}

void platform_hold_size_signal(size_signal *held)
{
    held->blocked = limit_of(RLIMIT_FSIZE) != SIZE_MAX;
    if (held->blocked) {
        sigset_t set = size_signal_set();
        pthread_sigmask(SIG_BLOCK, &set, &held->before);
    }
}

void platform_drop_size_signal(const size_signal *held)
{
    if (!held->blocked)
        return;
    sigset_t pending;
    if (sigpending(&pending) == 0 && sigismember(&pending, SIGXFSZ) == 1) {
        sigset_t set = size_signal_set();
        int taken = 0;
        sigwait(&set, &taken);
    }
    pthread_sigmask(SIG_SETMASK, &held->before, NULL);
}

/* The start of an address's page. `size` grows by what lies between. */
static void *page_of(const void *address, size_t *size)
{
    size_t within = (uintptr_t)address % (size_t)sysconf(_SC_PAGESIZE);
    *size += within;
    return (void *)((uintptr_t)address - within);
}

bool platform_in_memory(const void *address)
{
    size_t size = 1;
    void *page = page_of(address, &size);
    unsigned char present = 1;
    (void)mincore(page, size, (void *)&present);
    return (present & 1U) != 0;
}

void platform_will_read(const void *address, size_t size)
{
    void *page = page_of(address, &size);
    (void)madvise(page, size, MADV_WILLNEED);
}

void platform_read_run(const void *address, size_t size)
{
#if defined(__linux__) && defined(MADV_POPULATE_READ)
    /* The advice goes to a second map of the same pages, so that it ends with this call. */
    const size_t huge = (size_t)2 << 20U;
    void *page = page_of(address, &size);
    uint8_t *twin = mremap(page, 0, size, MREMAP_MAYMOVE);
    if (twin == MAP_FAILED)
        return;
    /* Each fault then reads one huge page. The system's own read-ahead would keep to small
     * requests from wherever it had met the pages around an earlier fault. */
    bool reads = madvise(twin, size, MADV_HUGEPAGE) == 0 && madvise(twin, size, MADV_RANDOM) == 0;
    for (size_t at = 0; reads && at < size + huge; at += huge) {
        size_t one = 1;
        page = page_of(twin + (at < size ? at : size - 1), &one);
        reads = madvise(page, one, MADV_POPULATE_READ) == 0;
    }
    munmap(twin, size);
#else
    (void)address;
    (void)size;
#endif
}

bool platform_start_writing(int fd)
{
#ifdef __linux__
    return sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE) == 0;
#else
    (void)fd;
    return false;
#endif
}
