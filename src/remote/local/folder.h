/* Files under "remote" in a store's directory, with the permissions of the store's data. */
#ifndef KVR_REMOTE_LOCAL_FOLDER_H
#define KVR_REMOTE_LOCAL_FOLDER_H

#include "remote/bucket.h"

#include <sys/stat.h>

typedef struct kvr_folder {
    int fd; /* -1 if it is not open */
    struct stat data;
} kvr_folder;

/* A file's name for one session of one remote. */
kvk_status kvr_file_name(const kvk_remote *remote, const char *session, kvr_hex *name);

/* These return false with errno set. A folder can be closed after a failure too. */
bool kvr_folder_open(const kvk_store *store, const char *name, bool create, kvr_folder *folder);
bool kvr_folder_enter(const kvr_folder *parent, const char *name, bool create, kvr_folder *folder);
bool kvr_folder_write(const kvr_folder *in, const char *name, const void *data, size_t size);
bool kvr_folder_read(const kvr_folder *in, const char *name, size_t offset, void *out, size_t size);
void kvr_folder_close(kvr_folder *folder);

void kvr_folder_visit(const kvr_folder *folder,
                      void (*visit)(void *context, const kvr_folder *in, const char *name),
                      void *context);

#endif
