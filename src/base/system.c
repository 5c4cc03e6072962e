#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

int thread_start(pthread_t *thread, void *(*run)(void *), void *context)
{
    /* A fault with its signal blocked would bypass the program's handler. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int error = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error;
}

int file_sync(int fd)
{
#ifdef __APPLE__
    return fcntl(fd, F_FULLFSYNC) == 0 ? 0 : errno;
#else
    return fsync(fd) == 0 ? 0 : errno;
#endif
}
bool file_share_like(int fd, const struct stat *data, mode_t mode)
{
    bool root = geteuid() == 0;
    bool owned = fchown(fd, root ? data->st_uid : (uid_t)-1, data->st_gid) == 0;
    return fchmod(fd, owned ? mode : mode & ~(mode_t)S_IRWXG) == 0;
}

bool is_store_file(const char *path)
{
    const char *slash = strrchr(path, '/');
    const char *name = slash ? slash + 1 : path;
    return strcmp(name, "data.mdb") == 0 || strcmp(name, "lock.mdb") == 0;
}
