#include "core/checkpoints.h"

#include "core/error.h"

#include "base/arguments.h"

static size_t count_below(const checkpoint_list *list, int64_t below)
{
    size_t count = 0;
    while (count < list->count && list->at[count].position < below)
        count++;
    return count;
}

const checkpoint *checkpoint_at(const checkpoint_list *list, int64_t position)
{
    size_t index = count_below(list, position);
    return index < list->count && list->at[index].position == position ? &list->at[index] : NULL;
}

int64_t checkpoint_below(const checkpoint_list *list, int64_t below)
{
    size_t count = count_below(list, below);
    return count > 0 ? list->at[count - 1].position : 0;
}

kvk_status checkpoints_insert(checkpoint_list *list, checkpoint added, arena *memory)
{
    checkpoint *longer = NULL;
    ALLOC(memory, longer, list->count + 1);
    size_t index = count_below(list, added.position);
    for (size_t i = 0; i < list->count; i++)
        longer[i < index ? i : i + 1] = list->at[i];
    longer[index] = added;
    *list = (checkpoint_list){longer, list->count + 1};
    return KVK_OK;
}

void checkpoints_remove(checkpoint_list *list, size_t index)
{
    list->count--;
    memmove(&list->at[index], &list->at[index + 1], (list->count - index) * sizeof *list->at);
}

/* A gap counts against its distance from the end, so those that stay grow sparser with age. */
size_t checkpoints_thinnest(const checkpoint_list *list)
{
    int64_t end = list->at[list->count - 1].position;
    size_t thinnest = 1;
    double least = 3;
    for (size_t i = 1; i + 1 < list->count; i++) {
        int64_t before = list->at[i - 1].position;
        double worth = (double)(list->at[i + 1].position - before) / (double)(end - before);
        worth += list->at[i].label[0] != '\0';
        if (worth < least) {
            least = worth;
            thinnest = i;
        }
    }
    return thinnest;
}

void checkpoints_encode(const checkpoint_list *list, byte_writer *out)
{
    write_u32(out, (uint32_t)list->count);
    for (size_t i = 0; i < list->count; i++) {
        write_u64(out, (uint64_t)list->at[i].position);
        write_u64(out, list->at[i].owner);
        write_text(out, list->at[i].label);
    }
}

kvk_status checkpoints_decode(slice encoded, arena *memory, checkpoint_list *list)
{
    const char *copy = NULL;
    TRY(arena_text(memory, encoded.data, encoded.size, &copy));
    byte_reader in = {.rest = {(const uint8_t *)copy, encoded.size}};
    checkpoint_list found = {.count = read_count(&in, KVK_MAX_CHECKPOINTS)};
    ALLOC(memory, found.at, found.count);
    for (size_t i = 0; i < found.count; i++) {
        checkpoint *next = &found.at[i];
        next->position = (int64_t)read_u64(&in);
        next->owner = read_u64(&in);
        next->label = read_text(&in);
        in.failed |= next->position <= (i > 0 ? next[-1].position : 0) || next->owner == 0 ||
                     text_check(next->label, KVK_MAX_NAME, "a label") != KVK_OK;
    }
    if (in.failed || in.rest.size > 0)
        return FAIL_DAMAGED("the list of its checkpoints");
    *list = found;
    return KVK_OK;
}
