#include "serve/folder.h"

#include "common/command.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define STEM "kvkeep-serve-"
#define SOCKET "server.sock"

enum {
    ATTEMPTS = 8
};

/* A server that is still dying may add a file. */
void folder_remove(const char *path)
{
    for (int i = 0; i < ATTEMPTS && rmdir(path) != 0 && errno == ENOTEMPTY; i++) {
        DIR *entries = opendir(path);
        if (!entries)
            return;
        for (struct dirent *entry; (entry = readdir(entries));)
            unlinkat(dirfd(entries), entry->d_name, 0);
        closedir(entries);
    }
}

/* The lock lasts as long as the descriptor, and also keeps systemd's cleaner of /tmp away. */
static int lock(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    struct stat about;
    if (fd < 0 ||
        (fstat(fd, &about) == 0 && about.st_uid == geteuid() && flock(fd, LOCK_EX | LOCK_NB) == 0))
        return fd;
    close(fd);
    return -1;
}

/* One that has no socket yet may not be locked yet. */
static void remove_abandoned(const char *parent)
{
    char pattern[sizeof(folder)];
    snprintf(pattern, sizeof pattern, "%s/" STEM "*/" SOCKET, parent);
    glob_t found;
    if (glob(pattern, GLOB_NOSORT, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char *path = found.gl_pathv[i];
        path[strlen(path) - sizeof SOCKET] = '\0';
        int fd = lock(path);
        if (fd < 0)
            continue;
        folder_remove(path);
        close(fd);
    }
    globfree(&found);
}

/* The server would take a comma in its --host for the end of an address. */
static bool make_in(const char *parent, folder *made)
{
    if (!parent || parent[0] != '/' || strchr(parent, ','))
        return false;
    int length = snprintf(made->path, sizeof made->path, "%s/" STEM "XXXXXX", parent);
    if (length >= (int)sizeof made->path || !mkdtemp(made->path))
        return false;
    lock(made->path);
    snprintf(made->socket, sizeof made->socket, "%s/" SOCKET, made->path);
    remove_abandoned(parent);
    return true;
}

kvk_status folder_make(folder *made)
{
    const char *parents[] = {getenv("TMPDIR"), getenv("XDG_RUNTIME_DIR"), "/dev/shm", "/tmp"};
    for (size_t i = 0; i < COUNT(parents); i++)
        if (make_in(parents[i], made))
            return KVK_OK;
    return FAIL(KVK_IO,
                "cannot make a directory for the server's socket in /tmp (%s); set TMPDIR to a "
                "short path that can be written",
                strerror(errno));
}
