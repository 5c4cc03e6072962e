/* Import and export in one call each, and what the tests compare afterwards. */
#ifndef TESTS_FORMATS_TRANSFER_H
#define TESTS_FORMATS_TRANSFER_H

#include "support/fixture.h"

#include <kvkeep_formats.h>

/* Of the latest import. */
extern kvk_change imported;

kvk_status export_with(const char *name, const char *path, const kvk_export_options *options);
kvk_status export_to(const char *name, const char *path);

kvk_status import_with(const char *name, const char *path, const kvk_import_options *options);
kvk_status import_as(const char *name, const char *path);
kvk_status import_over(const char *name, const char *path); /* with `replace` */

/* Two sessions agree in all but their names, revisions, times and tensors. */
void assert_described_alike(const char *name, const char *other);

/* Writes a safetensors file with `data_bytes` of zeros. Each ' in `header` stands
 * for a double quote, and each ` for an escaped one. */
void write_safetensors(const char *path, const char *header, size_t data_bytes);

void overwrite_byte(const char *path, int64_t offset, uint8_t byte);

/* A progress callback that checks its numbers, and cancels at the `calls_left`th call. */
typedef struct watcher {
    int64_t calls_left;
    uint64_t done, total;
} watcher;
bool watch(void *context, uint64_t done, uint64_t total);

/* A session with something of everything but size, grown to `position`. */
void grow_rich(const char *name, int64_t position);
extern const kvk_layout rich_layout;

#endif
