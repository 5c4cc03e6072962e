#include "storage/platform_sharing.h"

#include <errno.h>
#include <sys/stat.h>

#ifdef __linux__
#include <sys/sysmacros.h>
#endif

uint64_t platform_pid_namespace(void)
{
#ifdef __linux__
    struct stat space;
    return stat("/proc/self/ns/pid", &space) == 0 ? space.st_ino : 0;
#else
    return 1;
#endif
}

int platform_identify(int directory, const char *path, dev_t *device, ino_t *inode)
{
#ifdef STATX_INO
    /* Once a file's times have been asked for, Linux journals new ones with the next write. */
    struct statx brief;
    if (statx(directory, path, 0, STATX_INO, &brief) == 0) {
        *device = makedev(brief.stx_dev_major, brief.stx_dev_minor);
        *inode = brief.stx_ino;
        return 0;
    }
#endif
    struct stat file;
    if (fstatat(directory, path, &file, 0) != 0)
        return errno;
    *device = file.st_dev;
    *inode = file.st_ino;
    return 0;
}
