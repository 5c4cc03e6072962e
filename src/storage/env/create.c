#include "storage/env/create.h"

#include "storage/format.h"
#include "storage/platform.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <lmdb.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* Creating takes milliseconds. Anybody who is in the way for longer will not leave. */
#define CREATION_WAIT_MS 10000

/* Only root can give a file away, and only root needs to. A user namespace may not know the owner.
 */
static bool give_to_owner_of(int fd, const struct stat *other)
{
    return fchown(fd, other->st_uid, other->st_gid) == 0 || errno == EPERM || errno == EINVAL;
}

/* A new store belongs to the owner of its directory, also if root makes it. */
static bool give_to_directory_owner(int fd, int directory)
{
    struct stat place;
    return fstat(directory, &place) == 0 &&
           (place.st_uid == geteuid() || give_to_owner_of(fd, &place));
}

kvk_status create_lock_file(int directory, int data_fd, const char *path)
{
    struct stat data;
    if (fstat(data_fd, &data) != 0)
        return error_system(errno, "read", path);
    int fd = openat(directory, LOCK_FILE, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        return error_system(errno, "create the lock file in", path);
    bool owned = give_to_owner_of(fd, &data);
    bool moded = owned && (fchmod(fd, data.st_mode & 0666U) == 0 || errno == EPERM);
    int error = moded ? platform_reserve(fd, LOCK_FILE_BYTES) : errno;
    close(fd);
    return error == 0 ? KVK_OK : error_system(error, "create the lock file in", path);
}

static int put_tables(MDB_txn *txn)
{
    MDB_dbi tables[TABLE_COUNT];
    for (table which = 0; which < TABLE_COUNT; which++) {
        int error = mdb_dbi_open(txn, format_table_name(which), MDB_CREATE, &tables[which]);
        if (error != 0)
            return error;
    }
    key name = key_store();
    store_record record = format_encode(&(totals){.next_id = 1});
    return mdb_put(txn, tables[name.table], &(MDB_val){name.size, name.bytes},
                   &(MDB_val){sizeof record, &record}, 0);
}

static int write_empty_store(const char *file)
{
    MDB_env *environment = NULL;
    MDB_txn *txn = NULL;
    int error = mdb_env_create(&environment);
    if (error != 0)
        return error;
    error = mdb_env_set_maxdbs(environment, TABLE_COUNT);
    if (error == 0)
        error = mdb_env_open(environment, file, MDB_NOSUBDIR | MDB_NOLOCK | MDB_NOSYNC, 0600);
    if (error == 0)
        error = mdb_txn_begin(environment, NULL, 0, &txn);
    if (error == 0) {
        error = put_tables(txn);
        if (error == 0)
            error = mdb_txn_commit(txn);
        else
            mdb_txn_abort(txn);
    }
    mdb_env_close(environment);
    return error < 0 ? EIO : error;
}

int create_sync_parent(int directory)
{
    int parent = openat(directory, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (parent < 0)
        return errno == EACCES ? 0 : errno;
    int error = file_sync(parent);
    close(parent);
    return error;
}

static kvk_status fill_new_file(int directory, int fd, const char *path, mode_t mode)
{
    char file[PATH_MAX];
    if (snprintf(file, sizeof file, "%s/" NEW_FILE, path) >= (int)sizeof file)
        return error_system(ENAMETOOLONG, "create", path);
    bool given = give_to_directory_owner(fd, directory) && fchmod(fd, mode) == 0;
    int error = given ? write_empty_store(file) : errno;
    /* LMDB gives either for a short write. */
    if ((error == EIO || error == ENOSPC) && platform_short_write_cause(fd) != EIO)
        error = platform_short_write_cause(fd);
    if (error == 0)
        error = file_sync(fd);
    if (error == 0)
        error = create_sync_parent(directory);
    if (error != 0)
        return error_system(error, "create", path);
    TRY(create_lock_file(directory, fd, path));
    if (renameat(directory, NEW_FILE, directory, DATA_FILE) != 0)
        return error_system(errno, "create", path);
    return KVK_OK;
}

kvk_status create_fail(int error, const char *action, const char *path)
{
    if (error == ENOENT)
        return FAIL(KVK_NOT_FOUND, "cannot %s %s: it has just been removed", action, path);
    return error_system(error, action, path);
}

static kvk_status create_files(int directory, const char *path, mode_t mode)
{
    unlinkat(directory, NEW_FILE, 0);
    unlinkat(directory, LOCK_FILE, 0);
    int fd = openat(directory, NEW_FILE, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return create_fail(errno, "create a store in", path);
    size_signal signal;
    platform_hold_size_signal(&signal);
    kvk_status status = fill_new_file(directory, fd, path, mode);
    platform_drop_size_signal(&signal);
    close(fd);
    if (status != KVK_OK) {
        unlinkat(directory, NEW_FILE, 0);
        unlinkat(directory, LOCK_FILE, 0);
    }
    return status;
}

/* A creation or a first pull that was cut short leaves some of these; a volume's root has the
 * last. */
static bool may_be_in_empty_store(const char *name)
{
    static const char *const names[] = {
        ".", "..", DATA_FILE, NEW_FILE, LOCK_FILE, REWRITE_DIRECTORY, "remote", "lost+found"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

static kvk_status check_empty(DIR *listing, const char *path)
{
    for (struct dirent *item = readdir(listing); item; item = readdir(listing))
        if (!may_be_in_empty_store(item->d_name))
            return FAIL(KVK_NOT_A_STORE,
                        "%s is not a kvkeep store: it holds other files, such as \"%s\"; choose a "
                        "store, or a new or empty directory",
                        path, item->d_name);
    return KVK_OK;
}

static kvk_status find_data_file(int directory, const char *path, bool *found)
{
    struct stat file;
    *found = fstatat(directory, DATA_FILE, &file, 0) == 0;
    if (!*found && errno != ENOENT)
        return error_system(errno, "open", path);
    if (*found && !S_ISREG(file.st_mode))
        return FAIL(KVK_NOT_A_STORE, "%s is not a kvkeep store: its data.mdb is not a file", path);
    return KVK_OK;
}

static kvk_status fail_no_store(const char *path)
{
    return FAIL(KVK_NOT_FOUND,
                "there is no store at %s; check the path, or create one by appending", path);
}

/* Every open store holds a shared lock on its directory, so waiting in the kernel for an
 * exclusive one could last for ever once another process has created the store. */
static kvk_status create_in(DIR *listing, const char *path, patience *wait)
{
    const kvk_open_options *options = wait->options;
    int directory = dirfd(listing);
    const char *network = options->allow_network ? NULL : platform_network_kind(directory);
    if (network)
        return FAIL(KVK_UNSUPPORTED,
                    "%s is on a network file system (%s), where locks and memory maps are not "
                    "safe; use a local disk, or if only this machine ever opens it, allow that "
                    "(allow_network, or --allow-network)",
                    path, network);
    bool found = false;
    TRY(find_data_file(directory, path, &found));
    if (found)
        return KVK_OK;
    TRY(check_empty(listing, path));
    if (options->access != KVK_CREATE)
        return fail_no_store(path);
    for (;;) {
        bool locked = flock(directory, LOCK_EX | LOCK_NB) == 0;
        if (!locked && errno != EWOULDBLOCK)
            return error_system(errno, "lock", path);
        TRY(find_data_file(directory, path, &found));
        if (found)
            return KVK_OK;
        if (locked)
            return create_files(directory, path, options->mode);
        if (patience_waited_ms(wait) >= CREATION_WAIT_MS || patience_ran_out(wait))
            return FAIL(KVK_BUSY,
                        "%s is busy: another process is creating a store there, or still has a "
                        "deleted one open; try again when it has ended",
                        path);
        platform_sleep(1000);
    }
}

static kvk_status fail_directory(int error, const char *path)
{
    if (error == ENOENT)
        return fail_no_store(path);
    if (error == ENOTDIR)
        return FAIL(KVK_NOT_A_STORE, "%s is not a kvkeep store: it is not a directory", path);
    return error_system(error, "open", path);
}

kvk_status create_if_missing(const char *path, patience *wait)
{
    const kvk_open_options *options = wait->options;
    /* Whoever may read the files may enter the directory. */
    mode_t mode = options->mode | (options->mode & 0444U) >> 2U;
    bool created = options->access == KVK_CREATE && mkdir(path, 0700) == 0;
    if (!created && options->access == KVK_CREATE && errno != EEXIST)
        return error_system(errno, "create", path);
    DIR *listing = !created || chmod(path, mode) == 0 ? opendir(path) : NULL;
    kvk_status status = listing ? create_in(listing, path, wait) : fail_directory(errno, path);
    if (listing) {
        /* A child that was forked meanwhile would keep the lock alive. */
        flock(dirfd(listing), LOCK_UN);
        closedir(listing);
    }
    /* Whoever is in the way has a use for the directory. */
    if (status != KVK_OK && status != KVK_BUSY && created)
        rmdir(path);
    return status;
}

kvk_status create_check_unused(const char *path)
{
    DIR *listing = opendir(path);
    if (!listing)
        return error_system(errno, "open", path);
    bool found = false;
    kvk_status status = find_data_file(dirfd(listing), path, &found);
    if (status == KVK_OK && !found)
        status = check_empty(listing, path);
    closedir(listing);
    TRY(status);
    if (found)
        return FAIL(KVK_CONFLICT, "%s already holds a store; choose a new or empty directory",
                    path);
    return KVK_OK;
}
