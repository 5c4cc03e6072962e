#include "image.h"

#include "support/fixture.h"

#include "storage/env/datafile.h"
#include "storage/env/env.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

void image_take(file_image *taken)
{
    struct stat file;
    assert_equal(fstat(store->env->file, &file), 0);
    *taken = (file_image){.bytes = allocate((size_t)file.st_size), .size = (size_t)file.st_size};
    assert_equal(pread(store->env->file, taken->bytes, taken->size, 0), taken->size);
    write_file("image", taken->bytes, taken->size);
    int fd = open("image", O_RDONLY | O_CLOEXEC);
    assert_equal(unlink("image"), 0);
    assert_ok(datafile_newest(fd, "image", &taken->file));
    assert_ok(pages_find_unused(&taken->file, &taken->unused));
    assert_that(taken->unused.bits, "the lists of free pages are damaged");
}

void image_free(file_image *taken)
{
    close(taken->file.fd);
    free(taken->bytes);
    free(taken->unused.bits);
    arena_free(&taken->memory);
}

bool image_uses(const file_image *taken, size_t page)
{
    return page <= taken->file.meta.last_page && !page_is_unused(&taken->unused, page);
}

void image_descend(file_image *taken, table which, descent *way)
{
    tree record;
    assert_ok(pages_find_table(&taken->file, which, &record, &taken->memory));
    assert_ok(descent_begin(way, &taken->file, &record, &taken->memory));
    assert_ok(descent_seek(way, (slice){0}));
}

kvk_status image_open(const file_image *taken)
{
    close_store();
    write_file(DATA_PATH, taken->bytes, taken->size);
    kvk_open_options options = kvk_open_options_init();
    options.durability = KVK_NO_SYNC;
    return kvk_open(STORE_PATH, &options, &store);
}
