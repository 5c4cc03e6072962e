/* Chooses mlx-lm's cache objects for a session, and refuses what mlx-lm would misread. */
#include "formats/mlx/mlx.h"

#include "base/fields.h"
#include "ggml/types.h"

/* The model types whose keys transformers and mlx-lm are known to arrange alike. */
static const struct {
    const char *name;
    bool may_slide; /* otherwise mlx-lm gives all layers the first one's mask */
} alike[] = {
    {"llama", false}, {"mistral", true}, {"qwen2", false}, {"qwen3", false}, {"gemma3_text", true},
};

static bool is_from(const kvk_model *model, const char *engine)
{
    return strcmp(kvf_field_text(model->fields, model->field_count, MLX_ENGINE_FIELD), engine) == 0;
}

static kvk_status check_origin(const kvk_session *session)
{
    const kvk_model *model = &session->model;
    if (*kvf_field_text(model->notes, model->note_count, KVG_LAYER_SECTIONS))
        return FAIL(KVK_UNSUPPORTED,
                    "it came from llama.cpp, which for many models orders a key's elements "
                    "differently from mlx-lm; have mlx-lm read the prompt itself");
    if (!is_from(model, "transformers"))
        return KVK_OK;
    bool slides = kvf_sliding_tensor_count(&session->layout) > 0;
    for (size_t i = 0; i < sizeof alike / sizeof *alike; i++)
        if (strcmp(model->name, alike[i].name) == 0 && (alike[i].may_slide || !slides))
            return KVK_OK;
    return FAIL(KVK_UNSUPPORTED,
                "transformers and mlx-lm are not known to keep the same cache for \"%s\"%s; have "
                "mlx-lm read the prompt itself",
                model->name, slides ? " with sliding layers" : "");
}

static kvk_status check_session(const kvk_session *session)
{
    TRY(check_origin(session));
    if (session->seq_len == 0)
        return FAIL(KVK_NOT_HELD, "it has no tokens");
    if (session->position > INT32_MAX)
        return FAIL(KVK_LIMIT, "its position is past mlx-lm's limit of %d", INT32_MAX);
    if (session->layout.coords > 0)
        return FAIL(KVK_UNSUPPORTED, "its tokens have coordinates, which mlx-lm's files lack");
    if (session->state_count > 0 && !is_from(&session->model, MLX_ENGINE))
        return FAIL(KVK_UNSUPPORTED, "it has recurrent state that mlx-lm did not compute, and each "
                                     "engine arranges that in its own way");
    if (session->state_count > 0 && session->state_position != session->position)
        return FAIL(KVK_UNSUPPORTED,
                    "its recurrent state is of position %" PRId64 ", older than its tokens; fork "
                    "it there and export that",
                    session->state_position);
    return KVK_OK;
}

/* From a name such as keys_q4_g64. check_names() finds any other. */
static void read_quantisation(const char *name, int64_t *numbers)
{
    const char *bits = strstr(name, "_q"), *group_size = strstr(name, "_g");
    numbers[MLX_BITS] = bits ? strtoll(bits + 2, NULL, 10) : 0;
    numbers[MLX_GROUP_SIZE] = group_size ? strtoll(group_size + 2, NULL, 10) : 0;
}

static kvk_status fits_no_class(void)
{
    return FAIL(KVK_UNSUPPORTED,
                "its tensors fit none of mlx-lm's classes, which hold keys and then values");
}

static void infer_class(const kvk_layer *stored, mlx_cache *cache)
{
    bool quantised = stored->tensor_count == 2 * kvf_mlx_classes[MLX_QUANTISED].side;
    cache->parts = stored->tensor_count > 0 ? 2 : stored->state_count;
    if (stored->tensor_count == 0)
        cache->kind = MLX_ARRAYS;
    else
        cache->kind = stored->sliding ? MLX_ROTATING : (quantised ? MLX_QUANTISED : MLX_PLAIN);
}

/* Takes the next item of MLX_CLASSES_FIELD. */
static kvk_status read_class(const char **list, mlx_cache *cache)
{
    *list += strspn(*list, " ,");
    cache->listed |= **list == '[';
    *list += **list == '[';
    for (cache->kind = MLX_PLAIN; cache->kind < MLX_BATCH; cache->kind++) {
        mlx_name word = kvf_mlx_name("%s:", kvf_mlx_classes[cache->kind].word);
        if (strncmp(*list, word.text, strlen(word.text)) != 0)
            continue;
        char *end = NULL;
        cache->parts = strtoul(*list + strlen(word.text), &end, 10);
        *list = end + (*end == ']');
        if (cache->parts > 0 && cache->parts <= (cache->kind == MLX_ARRAYS ? KVK_MAX_TENSORS : 2))
            return KVK_OK;
    }
    return FAIL(KVK_UNSUPPORTED,
                "its model's field \"" MLX_CLASSES_FIELD "\" names no class for it");
}

/* Which slots are set shows in the names of the layer's state. */
static kvk_status plan_arrays(const kvk_layer *stored, kvk_mlx_layout layout, mlx_cache *cache)
{
    for (size_t slot = 0, s = cache->first_state; slot < cache->parts && s < stored->state_count;
         slot++) {
        const kvk_state_tensor *state = &stored->states[s];
        if (strcmp(state->name, kvf_mlx_stored_name(cache, slot).text) != 0)
            continue;
        if (state->rank == KVF_ST_MAX_RANK || !kvf_st_dtype_name(state->dtype))
            return fits_no_class();
        cache->filled |= 1U << slot;
        s++;
    }
    if (layout == KVK_MLX_0_31 && (cache->filled & (cache->filled + 1)))
        return FAIL(KVK_UNSUPPORTED, "it has an empty slot before an array, which the files of "
                                     "mlx-lm 0.31 cannot have; export it for 0.32");
    return cache->filled ? KVK_OK : fits_no_class();
}

static kvk_status check_names(const kvk_layer *stored, mlx_cache *cache)
{
    bool slides = cache->kind == MLX_ROTATING || cache->kind == MLX_CHUNKED;
    if (cache->first_tensor + tensor_count_of(cache) > stored->tensor_count ||
        slides != stored->sliding || (cache->kind == MLX_CHUNKED && stored->sinks > 0))
        return fits_no_class();
    const kvk_tensor *tensors = stored->tensors + cache->first_tensor;
    if (cache->kind == MLX_QUANTISED)
        read_quantisation(tensors->name, cache->numbers);
    for (size_t t = 0; t < tensor_count_of(cache); t++)
        if (strcmp(tensors[t].name, kvf_mlx_stored_name(cache, t).text) != 0)
            return fits_no_class();
    return kvf_mlx_check_tensors(cache, tensors);
}

static kvk_status check_whole(const kvk_session *session, const kvk_layer *stored)
{
    kvk_ranges all = {1, {{0, session->position}}};
    kvk_ranges needed = kvk_layer_holds(stored, &all, session->position);
    int64_t missing = kvk_ranges_size(&needed);
    for (size_t i = 0; i < needed.count; i++)
        missing -= ranges_count_within(&session->history.kept, needed.at[i]);
    if (missing > 0)
        return FAIL(KVK_UNSUPPORTED,
                    "it has a hole, where %" PRId64 " of its tokens were evicted, and mlx-lm would "
                    "misplace the others; export a session that has all its tokens",
                    missing);
    return KVK_OK;
}

/* transformers leaves out the window's oldest row, which mlx-lm drops before it next attends.
 * That row is written as zeros. */
static kvk_status plan_window(const kvk_session *session, const kvk_layer *stored,
                              kvk_mlx_layout layout, int64_t turn, mlx_cache *cache)
{
    int64_t *n = cache->numbers, window = stored->window + is_from(&session->model, "transformers");
    if (window == 0 || window > INT32_MAX - stored->sinks)
        return FAIL(KVK_UNSUPPORTED, "mlx-lm has no window of %" PRId64 " tokens", window);
    n[MLX_KEEP] = stored->sinks;
    n[MLX_MAX_SIZE] = stored->sinks + window;
    /* 0.31 takes the number of a chunked cache's rows for its offset. It drops the blank ones. */
    if (cache->kind == MLX_CHUNKED && layout == KVK_MLX_0_31)
        return KVK_OK;
    n[MLX_INDEX] = cache->rows = min64(session->position, n[MLX_MAX_SIZE]);
    n[MLX_START] = session->position - cache->rows;
    bool turned = session->position > cache->rows && turn >= 0 && turn < window;
    if (turned && (session->position - turn) % window > 0)
        n[MLX_INDEX] = stored->sinks + (session->position - turn) % window;
    return KVK_OK;
}

/* `classes` is NULL if the layout tells them. */
static kvk_status plan_layer(const kvk_session *session, size_t i, const char **classes,
                             int64_t turn, mlx_plan *plan)
{
    const kvk_layer *stored = &session->layout.layers[i];
    mlx_cache next = {
        .layer = i, .numbers[MLX_OFFSET] = session->position, .rows = session->position};
    const mlx_cache *first_sliding = NULL;
    do {
        mlx_cache *cache = &plan->caches[plan->cache_count++];
        *cache = next;
        if (classes)
            TRY(read_class(classes, cache));
        else
            infer_class(stored, cache);
        TRY(cache->kind == MLX_ARRAYS ? plan_arrays(stored, plan->layout, cache)
                                      : check_names(stored, cache));
        if (cache->kind != MLX_ARRAYS && stored->sliding) {
            first_sliding = first_sliding ? first_sliding : cache;
            TRY(cache->kind == first_sliding->kind
                    ? plan_window(session, stored, plan->layout, turn, cache)
                    : fits_no_class());
        }
        next.listed = cache->listed;
        next.member++;
        next.first_tensor += tensor_count_of(cache);
        next.first_state += (size_t)__builtin_popcount(cache->filled);
    } while (classes && next.listed && **classes == ',');
    if (next.first_tensor < stored->tensor_count || next.first_state < stored->state_count)
        return fits_no_class();
    return check_whole(session, stored);
}

/* Any turn gives a sound ring, so a list that is missing or was edited does no harm. */
static int64_t next_turn(const char **turns)
{
    char *end = NULL;
    int64_t turn = strtoll(*turns, &end, 10);
    if (end == *turns)
        return KVK_UNSET;
    *turns = end;
    return turn;
}

kvk_status kvf_mlx_plan(const kvk_session *session, const char *turns, arena *memory,
                        mlx_plan *plan)
{
    const kvk_model *model = &session->model;
    const char *classes = kvf_field_text(model->fields, model->field_count, MLX_CLASSES_FIELD);
    bool listed = *classes && is_from(model, MLX_ENGINE);
    TRY(check_session(session));
    /* Each cache that fits has a tensor. */
    size_t room = session->tensor_count + session->state_count + 1;
    if (!(plan->caches = arena_alloc(memory, room, sizeof *plan->caches)))
        return FAIL_MEMORY();
    for (size_t i = 0; i < session->layout.layer_count; i++) {
        if (session->layout.layers[i].number != i)
            return FAIL(KVK_UNSUPPORTED, "it has no layer %zu, and mlx-lm needs every layer", i);
        kvk_status status =
            plan_layer(session, i, listed ? &classes : NULL, next_turn(&turns), plan);
        if (status != KVK_OK)
            return FAIL(status, "layer %zu: %s", i, kvk_error());
    }
    return KVK_OK;
}
