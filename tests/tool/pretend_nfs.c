/* Preloaded, this puts every file on NFS. */
#include <linux/magic.h>
#include <sys/vfs.h>

__attribute__((visibility("default"))) int fstatfs(int fd, struct statfs *system)
{
    (void)fd;
    *system = (struct statfs){.f_type = NFS_SUPER_MAGIC};
    return 0;
}
