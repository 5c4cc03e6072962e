#include "system/confine.h"

#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

static void write_setting(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    assert_call(fd >= 0 && write(fd, text, strlen(text)) > 0);
    close(fd);
}

void enter_namespaces(int flags)
{
    if (unshare(flags) == 0)
        return;
    char user[32];
    char group[32];
    snprintf(user, sizeof user, "0 %u 1", geteuid());
    snprintf(group, sizeof group, "0 %u 1", getegid());
    assert_that(unshare(CLONE_NEWUSER | flags) == 0, "this test needs root or user namespaces: %s",
                strerror(errno));
    write_setting("/proc/self/setgroups", "deny");
    write_setting("/proc/self/uid_map", user);
    write_setting("/proc/self/gid_map", group);
}

void mount_privately(const char *source, const char *target, const char *type, unsigned long flags,
                     const char *options)
{
    enter_namespaces(CLONE_NEWNS);
    assert_call(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    assert_call(mount(source, target, type, flags, options) == 0);
}

void mount_read_only(const char *path)
{
    mount_privately(path, path, NULL, MS_BIND, NULL);
    struct statvfs disk;
    assert_call(statvfs(path, &disk) == 0);
    /* A user namespace may not clear these. */
    unsigned long kept = disk.f_flag & (ST_NOSUID | ST_NODEV | ST_NOEXEC);
    assert_call(mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | kept, NULL) == 0);
}

void unmount(const char *path)
{
    assert_call(umount2(path, MNT_DETACH) == 0);
}

void drop_capabilities(void)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    assert_call(syscall(SYS_capset, &header, none) == 0);
}

static void set_limit(uint8_t resource, int64_t value)
{
    struct rlimit limit;
    assert_call(getrlimit(resource, &limit) == 0);
    limit.rlim_cur = value == NO_LIMIT ? limit.rlim_max : (rlim_t)value;
    assert_call(setrlimit(resource, &limit) == 0);
}

static int64_t address_space_in_use(void)
{
    char pages[128];
    FILE *sizes = fopen("/proc/self/statm", "re");
    assert_call(sizes && fgets(pages, sizeof pages, sizes));
    fclose(sizes);
    return strtoll(pages, NULL, 10) * sysconf(_SC_PAGESIZE);
}

void limit_address_space(int64_t room)
{
    set_limit(RLIMIT_AS, room == NO_LIMIT ? NO_LIMIT : address_space_in_use() + room);
}

void limit_file_size(int64_t bytes)
{
    set_limit(RLIMIT_FSIZE, bytes);
}
