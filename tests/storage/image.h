/* A copy of the test's data.mdb in memory, with what its pages are used for. */
#ifndef TESTS_STORAGE_IMAGE_H
#define TESTS_STORAGE_IMAGE_H

#include "storage/env/pages.h"

typedef struct file_image {
    uint8_t *bytes;
    size_t size;
    commit_pages file; /* open on a copy of its own */
    unused_pages unused;
    arena memory;
} file_image;

/* `store` must be open, and nobody may be writing. */
void image_take(file_image *taken);
void image_free(file_image *taken);

bool image_uses(const file_image *taken, size_t page);

static inline uint8_t *image_page(const file_image *taken, size_t page)
{
    return taken->bytes + page * taken->file.page_size;
}

/* Goes to a table's first leaf. */
void image_descend(file_image *taken, table which, descent *way);

/* Closes `store`, and opens it on the image's bytes as they now are. */
kvk_status image_open(const file_image *taken);

#endif
