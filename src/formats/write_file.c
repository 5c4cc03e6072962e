#include "formats/output.h"

static kvk_status write_whole(kvf_output *output, const char *path, const void *data, size_t size,
                              uint32_t mode)
{
    TRY(kvf_output_open(output, path, mode));
    TRY(kvf_output_write(output, 0, data, size));
    return kvf_output_commit(output);
}

kvk_status kvk_write_file(const char *path, const void *data, size_t size, uint32_t mode)
{
    if (!path || !*path || (!data && size > 0) || mode > 0777)
        return FAIL(KVK_INVALID, "writing a file needs a path, data and a mode of at most 0777");
    kvf_output output;
    kvk_status status = write_whole(&output, path, data, size, mode);
    kvf_output_close(&output);
    return status == KVK_OK ? KVK_OK : kvk_fail(status, "cannot write %s: %s", path, kvk_error());
}
