#include "sample.h"

#include "support/batch.h"
#include "support/files.h"
#include "support/pattern.h"
#include "support/shapes.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static input sample;

kvk_status sample_open(kvk_access access, kvk_store **handle)
{
    kvk_open_options options = kvk_open_options_init();
    options.access = access;
    options.durability = KVK_NO_SYNC;
    return kvk_open(STORE, &options, handle);
}

static void add_rich(kvk_store *handle)
{
    static const kvk_field fields[] = {{"rope", "1e4"}, {"weights", "ab"}};
    static const kvk_model model = {"tiny", fields, 2, fields, 1};
    static shape rich = {.layout.coords = 2};
    shape_add_attention(&rich, 3, KVK_F16, 2, 2);
    shape_slide(&rich, 5, 1);
    shape_add_layer(&rich, 7);
    shape_add_tensor(&rich, KVK_Q4_0, 1, 32);
    shape_add_state(&rich, KVK_F32, 2, 3);
    for (int64_t first = 0; first < 12; first += 4) {
        kvk_span span = pattern_span(0, first + 1, first + 3);
        batch *made =
            batch_new((batch_plan){"rich", &rich.layout, first, 4, .state_position = first + 4});
        made->update.model = &model;
        made->update.spans = &span;
        made->update.span_count = 1;
        made->update.metadata = fields;
        made->update.metadata_count = 2;
        /* Only one: where every checksum is 0, a second would pass for no change to the list. */
        made->update.flags = first == 4 ? KVK_CHECKPOINT : 0;
        made->update.checkpoint_label = "turn";
        made->update.window = 7;
        made->update.sinks = 2;
        require_ok(kvk_append(handle, &made->update, NULL));
        batch_free(made);
    }
}

static void add(kvk_store *handle, batch_plan plan)
{
    batch *made = batch_new(plan);
    made->update.model = &(kvk_model){.name = "plain"};
    made->update.flags = plan.from_source ? KVK_CHECKPOINT : 0;
    require_ok(kvk_append(handle, &made->update, NULL));
    batch_free(made);
}

static bool die_when_staged(void *context, uint64_t done, uint64_t total)
{
    (void)context;
    if (done == total)
        _exit(EXIT_SUCCESS);
    return true;
}

static void abandon_stage(void)
{
    pid_t child = fork();
    if (child == 0) {
        kvk_store *handle = NULL;
        batch *made =
            batch_new((batch_plan){"staged", &plain_layout, .tokens = 2, .from_source = true});
        made->update.progress.report = die_when_staged;
        require_ok(sample_open(KVK_WRITE, &handle));
        kvk_append(handle, &made->update, NULL);
        _exit(EXIT_FAILURE);
    }
    int status = -1;
    require(waitpid(child, &status, 0) == child && status == 0);
}

input sample_make(void)
{
    kvk_store *handle = NULL;
    require_ok(sample_open(KVK_CREATE, &handle));
    add_rich(handle);
    add(handle, (batch_plan){"bulk", &sliding_layout, .tokens = 51, .from_source = true});
    require_ok(kvk_fork(handle, "bulk", "fork", KVK_UNSET, NULL, NULL));
    add(handle, (batch_plan){"long", &plain_layout, .tokens = 70, .no_ids = true});
    /* Each rewind ends a block, and enough blocks give LMDB's tree a second level. */
    for (int64_t first = 0; first < 12; first += 2) {
        add(handle, (batch_plan){"rewound", &plain_layout, first, .tokens = 3});
        require_ok(kvk_rewind(handle, "rewound", first + 2, NULL));
    }
    kvk_close(handle);
    abandon_stage();
    sample.data = read_file(STORE_DATA, &sample.size);
    return sample;
}

int sample_restore(size_t size)
{
    int fd = open(STORE_DATA, O_RDWR | O_CLOEXEC);
    require(pwrite(fd, sample.data, size, 0) == (ssize_t)size && ftruncate(fd, (off_t)size) == 0);
    return fd;
}
