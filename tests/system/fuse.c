#include "system/fuse.h"

#include "system/confine.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct reply {
    struct fuse_out_header header;
    union {
        struct fuse_init_out init;
        struct fuse_attr_out attributes;
        struct fuse_open_out opened;
        struct fuse_statfs_out system;
    };
} reply;

/* Returns the size of the reply's body, or a negated errno value. */
static int answer(uint32_t operation, reply *out)
{
    switch (operation) {
    case FUSE_INIT:
        out->init.major = FUSE_KERNEL_VERSION;
        out->init.minor = FUSE_KERNEL_MINOR_VERSION;
        return sizeof out->init;
    case FUSE_GETATTR:
        out->attributes.attr = (struct fuse_attr){.ino = 1, .mode = S_IFDIR | 0700, .nlink = 2};
        return sizeof out->attributes;
    case FUSE_OPENDIR:
        return sizeof out->opened;
    case FUSE_STATFS:
        return sizeof out->system;
    case FUSE_READDIR:
    case FUSE_RELEASEDIR:
        return 0;
    case FUSE_LOOKUP:
        return -ENOENT;
    default:
        return -ENOSYS;
    }
}

static void serve(peer parent, int64_t device)
{
    (void)parent;
    static union {
        struct fuse_in_header header;
        char bytes[4 * FUSE_MIN_READ_BUFFER];
    } request;
    while (read((int)device, &request, sizeof request) > 0) {
        reply out;
        memset(&out, 0, sizeof out);
        int result = answer(request.header.opcode, &out);
        out.header.unique = request.header.unique;
        out.header.error = result < 0 ? result : 0;
        out.header.len = (uint32_t)sizeof out.header + (result < 0 ? 0 : (uint32_t)result);
        assert_call(write((int)device, &out, out.header.len) > 0);
    }
}

peer mount_empty_fuse(const char *path, const char *type)
{
    /* The device must be opened in the user namespace that mounts it. */
    enter_namespaces(CLONE_NEWNS);
    int device = open("/dev/fuse", O_RDWR | O_CLOEXEC);
    assert_that(device >= 0, "this test needs /dev/fuse: %s", strerror(errno));
    char options[128];
    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=%u,group_id=%u", device,
             geteuid(), getegid());
    mount_privately("test", path, type, 0, options);
    peer server = start_process(serve, device);
    close(device);
    return server;
}
