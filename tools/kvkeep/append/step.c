#include "kvkeep/append/step.h"

#include "common/command.h"
#include "common/memory.h"
#include "common/suggest.h"

#include <ctype.h>
#include <errno.h>
#include <float.h>
#include <jansson.h>
#include <math.h>
#include <stdlib.h>

static const char DIGITS[] = "0123456789";

/* A double cannot carry these. */
static bool is_wide(kvk_dtype dtype)
{
    return dtype == KVK_I64 || dtype == KVK_U64;
}

static kvk_status not_a_number(const json_t *item, size_t index)
{
    char *text = must(json_dumps(item, JSON_ENCODE_ANY | JSON_COMPACT | JSON_ENSURE_ASCII));
    kvk_fail(KVK_INVALID, "element %zu is %.40s, not a number%s", index, text,
             json_is_array(item) ? "; put the heads side by side in one flat array" : "");
    free(text);
    return KVK_INVALID;
}

static kvk_status read_real(const json_t *item, size_t index, double *number)
{
    const char *word = json_is_string(item) ? json_string_value(item) : "";
    if (json_is_number(item))
        *number = json_number_value(item);
    else if (strcmp(word, "nan") == 0)
        *number = NAN;
    else if (strcmp(word, "inf") == 0)
        *number = INFINITY;
    else if (strcmp(word, "-inf") == 0)
        *number = -INFINITY;
    else
        return not_a_number(item, index);
    return KVK_OK;
}

static kvk_status encode_reals(kvk_dtype dtype, const json_t *array, unsigned char *row)
{
    size_t count = json_array_size(array);
    double *numbers = must(calloc(count, sizeof *numbers));
    kvk_status status = KVK_OK;
    for (size_t i = 0; i < count && status == KVK_OK; i++)
        status = read_real(json_array_get(array, i), i, &numbers[i]);
    if (status == KVK_OK)
        status = kvk_encode(dtype, numbers, count, row);
    free(numbers);
    return status;
}

/* Integers may come in quotes, the only way past 2^63 that jansson leaves. */
static bool read_wide(kvk_dtype dtype, const json_t *item, uint64_t *bits)
{
    if (json_is_string(item)) {
        const char *text = json_string_value(item);
        const char *digits = text + (dtype == KVK_I64 && *text == '-');
        errno = 0;
        *bits = dtype == KVK_I64 ? (uint64_t)strtoll(text, NULL, 10) : strtoull(text, NULL, 10);
        return *digits && digits[strspn(digits, DIGITS)] == '\0' && errno == 0;
    }
    double real = json_real_value(item);
    if (real != trunc(real) || fabs(real) >= ldexp(1, DBL_MANT_DIG))
        return false;
    json_int_t integer = json_is_integer(item) ? json_integer_value(item) : (json_int_t)real;
    *bits = (uint64_t)integer;
    return dtype == KVK_I64 || integer >= 0;
}

static kvk_status encode_wide(kvk_dtype dtype, const json_t *array, unsigned char *row)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        uint64_t bits = 0;
        if (!json_is_number(item) && !json_is_string(item))
            return not_a_number(item, i);
        if (!read_wide(dtype, item, &bits))
            return kvk_fail(KVK_INVALID,
                            "%s cannot hold element %zu exactly; it takes whole numbers in its "
                            "range, the large ones in plain digits",
                            kvk_dtype_name(dtype), i);
        memcpy(row + i * sizeof bits, &bits, sizeof bits);
    }
    return KVK_OK;
}

static int hex_value(char digit)
{
    return digit <= '9' ? digit - '0' : tolower((unsigned char)digit) - 'a' + 10;
}

static kvk_status decode_hex(const char *hex, unsigned char *row)
{
    for (size_t i = 0; hex[i]; i += 2) {
        if (!isxdigit((unsigned char)hex[i]) || !isxdigit((unsigned char)hex[i + 1]))
            return kvk_fail(KVK_INVALID, "byte %zu is not two hexadecimal digits", i / 2);
        row[i / 2] = (unsigned char)(16 * hex_value(hex[i]) + hex_value(hex[i + 1]));
    }
    return KVK_OK;
}

static kvk_status encode(const kvk_tensor *tensor, const json_t *vector, unsigned char *row)
{
    bool opaque = KVK_IS_OPAQUE(tensor->dtype);
    if (opaque != json_is_string(vector))
        return kvk_fail(KVK_INVALID, "%s takes %s", kvk_dtype_name(tensor->dtype),
                        opaque ? "a string of hexadecimal digits" : "an array of numbers");
    if (opaque)
        return decode_hex(json_string_value(vector), row);
    return is_wide(tensor->dtype) ? encode_wide(tensor->dtype, vector, row)
                                  : encode_reals(tensor->dtype, vector, row);
}

/* The elements of a field; 0 if it is absent. */
static kvk_status measure(const shape *wanted, const json_t *object, const char *field,
                          size_t *length)
{
    const json_t *vector = json_object_get(object, field);
    if (!vector || json_is_null(vector))
        return KVK_OK;
    bool takes_hex =
        KVK_IS_OPAQUE(wanted->tensors[0].dtype) || KVK_IS_OPAQUE(wanted->tensors[1].dtype);
    if (!json_is_array(vector) && !(takes_hex && json_is_string(vector)))
        return kvk_fail(KVK_INVALID, "the %s is not an array of numbers", field);
    *length =
        json_is_array(vector) ? json_array_size(vector) : (json_string_length(vector) + 1) / 2;
    return *length ? KVK_OK : kvk_fail(KVK_INVALID, "the %s is empty", field);
}

static kvk_status read_vectors(step *token, shape *wanted, const json_t *object)
{
    size_t key_length = 0;
    size_t value_length = 0;
    TRY(measure(wanted, object, "key", &key_length));
    TRY(measure(wanted, object, "value", &value_length));
    TRY(shape_fit_lengths(wanted, key_length, value_length));
    token->size = shape_offset(wanted, wanted->layer.tensor_count);
    if (!token->bytes)
        token->bytes = must(malloc(token->size));
    for (size_t i = 0; i < wanted->layer.tensor_count; i++) {
        const char *field = shape_field(&wanted->tensors[i]);
        if (encode(&wanted->tensors[i], json_object_get(object, field),
                   token->bytes + shape_offset(wanted, i)) != KVK_OK)
            return kvk_fail(KVK_INVALID, "in the %s, %s", field, kvk_error());
    }
    return KVK_OK;
}

static kvk_status read_id(step *token, shape *wanted, const json_t *id)
{
    if (!id || json_is_null(id))
        return shape_fit_id(wanted, false);
    double number = json_number_value(id);
    if (!json_is_number(id) || kvk_encode(KVK_I32, &number, 1, &token->id) != KVK_OK)
        return kvk_fail(KVK_INVALID, "the token is not a whole number that fits in 32 bits");
    return shape_fit_id(wanted, true);
}

/* Ignoring "tokens" or "token_id" would lose the ids without a word. */
static kvk_status check_field(const char *name)
{
    static const char *const fields[] = {"key", "value", "token"};
    suggestion guess = {.typed = name};
    for (size_t i = 0; i < COUNT(fields); i++) {
        if (strcmp(name, fields[i]) == 0)
            return KVK_OK;
        suggest_consider(&guess, fields[i]);
    }
    if (guess.nearest)
        return kvk_fail(KVK_INVALID, "the field \"%.64s\" is unknown (did you mean \"%s\"?)", name,
                        guess.nearest);
    return kvk_fail(KVK_INVALID, "the field \"%.64s\" is not \"key\", \"value\" or \"token\"",
                    name);
}

static kvk_status read_object(step *token, shape *wanted, json_t *object)
{
    if (!json_is_object(object))
        return kvk_fail(KVK_INVALID, "expected an object like {\"key\": [1], \"value\": [2]}");
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        TRY(check_field(json_object_iter_key(at)));
    TRY(read_vectors(token, wanted, object));
    return read_id(token, wanted, json_object_get(object, "token"));
}

static const char *advice(const json_error_t *error)
{
    if (strstr(error->text, "too big integer"))
        return "; put a u64 of 2^63 or more in quotes";
    if (strcasestr(error->text, "'nan'") || strcasestr(error->text, "'inf"))
        return "; write NaN, Infinity or -Infinity";
    if (strstr(error->text, "end of file"))
        return "; each line must be one whole object";
    return "";
}

static size_t count_commas(const char *line, size_t length)
{
    size_t commas = 0;
    for (size_t i = 0; i < length; i++)
        commas += line[i] == ',';
    return commas;
}

/* Python's json writes these words, which JSON lacks. */
static const struct bare_word {
    const char *bare, *quoted;
} BARE_WORDS[] = {{"NaN", "\"nan\""}, {"Infinity", "\"inf\""}, {"-Infinity", "\"-inf\""}};

static const struct bare_word *bare_word_at(const char *text)
{
    for (size_t i = 0; i < COUNT(BARE_WORDS); i++)
        if (strncmp(text, BARE_WORDS[i].bare, strlen(BARE_WORDS[i].bare)) == 0)
            return &BARE_WORDS[i];
    return NULL;
}

/* Copies a line with those words in quotes, until the copy has `*size` bytes or the line ends. Sets
 * *size to what it wrote, and returns how much it read. */
static size_t quote_bare_words(const char *line, size_t length, char *copy, size_t *size)
{
    size_t read = 0, written = 0;
    for (bool in_string = false, escaped = false; read < length && written < *size;) {
        const struct bare_word *word = in_string ? NULL : bare_word_at(line + read);
        if (word) {
            written = (size_t)(stpcpy(copy + written, word->quoted) - copy);
            read += strlen(word->bare);
            continue;
        }
        char byte = copy[written++] = line[read++];
        in_string ^= byte == '"' && !escaped;
        escaped = byte == '\\' && !escaped;
    }
    *size = written;
    return read;
}

static json_t *load(const char *line, size_t length, size_t flags, json_error_t *error)
{
    if (!strstr(line, "NaN") && !strstr(line, "Infinity"))
        return json_loadb(line, length, flags, error);
    size_t size = 2 * length;
    char *copy = must(malloc(size + 1));
    quote_bare_words(line, length, copy, &size);
    json_t *loaded = json_loadb(copy, size, flags, error);
    if (!loaded) {
        size = (size_t)error->position;
        size_t read = quote_bare_words(line, length, copy, &size);
        error->column += (int)read - (int)size;
    }
    free(copy);
    return loaded;
}

kvk_status step_parse(step *token, shape *wanted, const char *line, size_t length)
{
    if (count_commas(line, length) > MAX_LINE_NUMBERS)
        return kvk_fail(KVK_LIMIT, "it has more than the limit of %d numbers", MAX_LINE_NUMBERS);
    /* As integers, -0 would lose its sign and 100000000000000000000 would be refused. */
    bool wide = is_wide(wanted->tensors[0].dtype) || is_wide(wanted->tensors[1].dtype);
    size_t flags = JSON_REJECT_DUPLICATES | JSON_DECODE_ANY | (wide ? 0 : JSON_DECODE_INT_AS_REAL);
    json_error_t error;
    json_t *object = load(line, length, flags, &error);
    if (!object)
        return kvk_fail(KVK_INVALID, "bad JSON at column %d: %s%s", error.column, error.text,
                        advice(&error));
    kvk_status status = read_object(token, wanted, object);
    json_decref(object);
    return status;
}
