#include "remote/local/folder.h"

#include "base/system.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

kvk_status kvr_file_name(const kvk_remote *remote, const char *session, kvr_hex *name)
{
    const char *place = kvr_s3_place(remote->s3);
    kvr_hash parts[2], both;
    TRY(kvr_hash_of(place, strlen(place), &parts[0]));
    TRY(kvr_hash_of(session, strlen(session), &parts[1]));
    TRY(kvr_hash_of(parts, sizeof parts, &both));
    *name = kvr_hex_of(&both);
    return KVK_OK;
}

static bool close_with(int fd, bool result)
{
    int error = errno;
    if (fd >= 0)
        close(fd);
    errno = error;
    return result;
}

bool kvr_folder_enter(const kvr_folder *parent, const char *name, bool create, kvr_folder *folder)
{
    *folder = (kvr_folder){-1, parent->data};
    bool made = create && mkdirat(parent->fd, name, 0700) == 0;
    if (create && !made && errno != EEXIST)
        return false;
    folder->fd = openat(parent->fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    mode_t mode = folder->data.st_mode;
    if (made && folder->fd >= 0)
        (void)file_share_like(folder->fd, &folder->data, (mode & 0666U) | (mode & 0444U) >> 2U);
    return folder->fd >= 0;
}

bool kvr_folder_open(const kvk_store *store, const char *name, bool create, kvr_folder *folder)
{
    kvr_folder root = {.fd = open(kvk_store_path(store), O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    kvr_folder remote = {.fd = -1};
    folder->fd = -1;
    bool opened = root.fd >= 0 && fstatat(root.fd, "data.mdb", &root.data, 0) == 0 &&
                  kvr_folder_enter(&root, "remote", create, &remote) &&
                  kvr_folder_enter(&remote, name, create, folder);
    return close_with(root.fd, close_with(remote.fd, opened));
}

bool kvr_folder_write(const kvr_folder *in, const char *name, const void *data, size_t size)
{
    (void)unlinkat(in->fd, name, 0);
    int fd = openat(in->fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return false;
    (void)file_share_like(fd, &in->data, in->data.st_mode & 0666U);
    for (size_t done = 0; done < size;) {
        ssize_t put = write(fd, (const char *)data + done, size - done);
        if (put < 0 && errno != EINTR)
            return close_with(fd, false);
        done += (size_t)max64(put, 0);
    }
    return close(fd) == 0;
}

bool kvr_folder_read(const kvr_folder *in, const char *name, size_t offset, void *out, size_t size)
{
    int fd = openat(in->fd, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return false;
    errno = EIO;
    return close_with(fd, pread(fd, out, size, (off_t)offset) == (ssize_t)size);
}

void kvr_folder_close(kvr_folder *folder)
{
    close_with(folder->fd, true);
    folder->fd = -1;
}

void kvr_folder_visit(const kvr_folder *folder,
                      void (*visit)(void *context, const kvr_folder *in, const char *name),
                      void *context)
{
    int fd = openat(folder->fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd >= 0 ? fdopendir(fd) : NULL;
    if (!listing) {
        close_with(fd, false);
        return;
    }
    for (struct dirent *item = readdir(listing); item; item = readdir(listing))
        if (item->d_name[0] != '.')
            visit(context, folder, item->d_name);
    closedir(listing);
}
