#ifndef TESTS_FUSE_H
#define TESTS_FUSE_H

#include "system/peer.h"

/* Mounts an empty FUSE file system whose type is `type`, such as "fuse.sshfs", and returns its
 * server. The user must be allowed to open /dev/fuse. */
peer mount_empty_fuse(const char *path, const char *type);

#endif
