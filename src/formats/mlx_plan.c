/* Chooses mlx-lm's cache objects for a session, and refuses what mlx-lm would misread. */
#include "mlx.h"

#include "ggml/types.h"
#include "support/fields.h"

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

const char *kvf_mlx_model_of(const kvk_model *model)
{
    if (is_from(model, "transformers"))
        return kvf_field_text(model->notes, model->note_count, "source");
    return model->name;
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

static mlx_kind kind_of(const kvk_layer *stored)
{
    if (stored->tensor_count == 0)
        return MLX_ARRAYS;
    if (stored->sliding)
        return MLX_ROTATING;
    return stored->tensor_count == kvf_mlx_classes[MLX_QUANTISED].tensor_count ? MLX_QUANTISED
                                                                               : MLX_PLAIN;
}

static kvk_status check_names(const kvk_layer *stored, const mlx_layer *layer)
{
    bool fits = stored->tensor_count == kvf_mlx_classes[layer->kind].tensor_count &&
                (layer->kind == MLX_ARRAYS || stored->state_count == 0);
    for (size_t t = 0; fits && t < stored->tensor_count; t++)
        fits = strcmp(stored->tensors[t].name, kvf_mlx_stored_name(layer, t).text) == 0;
    for (size_t s = 0; fits && s < stored->state_count; s++)
        fits = stored->states[s].rank < KVF_ST_MAX_RANK &&
               kvf_st_dtype_name(stored->states[s].dtype) != NULL;
    if (!fits)
        return FAIL(KVK_UNSUPPORTED,
                    "its tensors fit none of mlx-lm's classes, which hold keys and then values");
    return KVK_OK;
}

static kvk_status check_whole(const kvk_session *session, const kvk_layer *stored)
{
    kvk_ranges all = {1, {{0, session->position}}};
    kvk_ranges needed = kvk_layer_holds(stored, &all, session->position);
    int64_t missing = kvk_ranges_size(&needed);
    for (size_t i = 0; i < needed.count; i++)
        missing -= kvf_count_within(&session->history.kept, needed.at[i]);
    if (missing > 0)
        return FAIL(KVK_UNSUPPORTED,
                    "it has a hole, where %" PRId64 " of its tokens were evicted, and mlx-lm would "
                    "misplace the others; export a session that has all its tokens",
                    missing);
    return KVK_OK;
}

/* transformers leaves out the window's oldest row, which mlx-lm drops before it next attends.
 * That row is written as zeros. */
static kvk_status plan_ring(const kvk_session *session, const kvk_layer *stored, int64_t turn,
                            mlx_layer *layer)
{
    int64_t *n = layer->numbers, window = stored->window + is_from(&session->model, "transformers");
    if (window == 0 || window > INT32_MAX - stored->sinks)
        return FAIL(KVK_UNSUPPORTED, "mlx-lm has no window of %" PRId64 " tokens", window);
    n[MLX_KEEP] = stored->sinks;
    n[MLX_MAX_SIZE] = stored->sinks + window;
    n[MLX_INDEX] = layer->rows = least(session->position, n[MLX_MAX_SIZE]);
    bool turned = session->position > layer->rows && turn >= 0 && turn < window;
    if (turned && (session->position - turn) % window > 0)
        n[MLX_INDEX] = stored->sinks + (session->position - turn) % window;
    return KVK_OK;
}

static kvk_status plan_layer(const kvk_session *session, const kvk_layer *stored, int64_t turn,
                             mlx_layer *layer)
{
    *layer = (mlx_layer){kind_of(stored), {[MLX_OFFSET] = session->position}, session->position};
    if (layer->kind == MLX_QUANTISED)
        read_quantisation(stored->tensors[0].name, layer->numbers);
    TRY(check_names(stored, layer));
    TRY(kvf_mlx_check_tensors(layer, stored->tensors));
    TRY(check_whole(session, stored));
    return layer->kind == MLX_ROTATING ? plan_ring(session, stored, turn, layer) : KVK_OK;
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

kvk_status kvf_mlx_plan(const kvk_session *session, const char *turns, mlx_layer *layers)
{
    TRY(check_session(session));
    for (size_t i = 0; i < session->layout.layer_count; i++) {
        const kvk_layer *stored = &session->layout.layers[i];
        if (stored->number != i)
            return FAIL(KVK_UNSUPPORTED, "it has no layer %zu, and mlx-lm needs every layer", i);
        kvk_status status = plan_layer(session, stored, next_turn(&turns), &layers[i]);
        if (status != KVK_OK)
            return FAIL(status, "layer %zu: %s", i, kvk_error());
    }
    return KVK_OK;
}
