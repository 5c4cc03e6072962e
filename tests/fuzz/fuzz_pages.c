/* The readers of LMDB's raw pages. An input is the number of 512-byte sectors to cut from the end
 * of the sample's data.mdb (1 byte), then patches to it:
 *
 *     page (1 byte), offset (2), size (1), bytes
 *
 * Whatever the check of the pages passes is given to LMDB, which must survive it. A store that
 * verifies must still do so after it has been changed. */
#include "exercise.h"
#include "sample.h"

#include "storage/env/datafile.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    SECTOR = 512,
    PATCH_HEAD = 4,
    SEED_PATCH = 160
};

static input sample;
static size_t page_size;

static kvk_status touch(void *sum, slice name, slice value)
{
    for (size_t i = 0; i < name.size; i++)
        *(uint8_t *)sum ^= name.data[i];
    for (size_t i = 0; i < value.size; i++)
        *(uint8_t *)sum ^= value.data[i];
    return KVK_OK;
}

static bool pages_are_sound(int fd)
{
    datafile found;
    uint8_t sum = 0;
    if (datafile_check(fd, STORE, true, &found) != KVK_OK)
        return false;
    require_ok(pages_search(fd, found.page_size, touch, &sum));
    bool whole = datafile_check(fd, STORE, false, &found) == KVK_OK;
    bool sound = datafile_check_pages(fd, STORE) == KVK_OK;
    commit_pages newest;
    bool opens = datafile_newest(fd, STORE, &newest) == KVK_OK &&
                 pages_check(&newest, PAGES_TREES) == KVK_OK;
    require(!sound || (whole && opens));
    unused_pages unused = {0};
    require_ok(datafile_find_unused(fd, STORE, &unused));
    require(!sound || unused.bits);
    free(unused.bits);
    return sound;
}

bool fuzz_input(const uint8_t *data, size_t size)
{
    input rest = {data, size};
    int fd = sample_restore(sample.size - take_number(&rest, 1) * SECTOR % sample.size);
    while (rest.size > 0) {
        size_t page = take_number(&rest, 1) % (sample.size / page_size);
        size_t offset = page * page_size + take_number(&rest, 2) % page_size;
        input bytes = take_bytes(&rest, take_number(&rest, 1));
        require(pwrite(fd, bytes.data, bytes.size, (off_t)offset) == (ssize_t)bytes.size);
    }
    bool sound = pages_are_sound(fd);
    close(fd);

    kvk_store *handle = NULL;
    if (sound && sample_open(KVK_WRITE, &handle) == KVK_OK && exercise(handle, REPAIR_FIRST))
        require_ok(kvk_verify(handle, NULL));
    kvk_close(handle);
    return sound;
}

static void write_patch(byte_writer *out, size_t page, size_t offset)
{
    uint8_t head[PATCH_HEAD] = {(uint8_t)page, (uint8_t)offset, (uint8_t)(offset >> 8U),
                                SEED_PATCH};
    write_bytes(out, head, sizeof head);
    write_bytes(out, sample.data + page * page_size + offset, SEED_PATCH);
}

/* Each page's own header and first nodes, which change nothing until they are mutated. */
void fuzz_prepare(void)
{
    sample = sample_make();
    meta_page meta;
    memcpy(&meta, sample.data, sizeof meta);
    page_size = meta.free.page_size;
    for (size_t page = 0; page < sample.size / page_size; page++) {
        uint8_t seed[1 + 2 * (PATCH_HEAD + SEED_PATCH)] = {0};
        byte_writer out = {.data = seed, .size = 1};
        page_header header;
        memcpy(&header, sample.data + page * page_size, sizeof header);
        size_t last = page_size - SEED_PATCH;
        write_patch(&out, page, 0);
        if (header.flags == PAGE_BRANCH || header.flags == PAGE_LEAF)
            write_patch(&out, page, header.upper < last ? header.upper : last);
        add_seed(seed, out.size);
    }
}
