/* The private directory that holds the server's socket and the names of its slot files. */
#ifndef SERVE_FOLDER_H
#define SERVE_FOLDER_H

#include "base/failure.h"

typedef struct folder {
    char path[96];
    char socket[108]; /* the most that a socket's address holds */
} folder;

/* Also removes those of proxies that were killed together with their janitors. */
kvk_status folder_make(folder *made);

void folder_remove(const char *path);

#endif
