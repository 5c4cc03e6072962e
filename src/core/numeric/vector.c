/* On x86-64 the build gives this file -mavx2. */
#include "core/numeric/vector.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

bool vector_disabled;

uint64_t vector_hash(const void *bytes, size_t size)
{
    return XXH3_64bits(bytes, size);
}

#ifdef VECTOR_PRIMITIVES
#include VECTOR_PRIMITIVES

/* xxHash cannot be interleaved with a copy finely enough, so this follows its specification for
 * long inputs: stripes of 64 bytes go into eight sums, which are scrambled after every 16. */
enum {
    STRIPE = VECTOR_STRIPE,
    BLOCK_STRIPES = 16,
    GROUP = 128,        /* bytes that are summed, and then copied, in turn */
    SCRAMBLE_KEY = 128, /* places in the secret */
    LAST_STRIPE_KEY = 121,
    MERGE_KEY = 11
};

/* What changes with each stripe, in a form that stays in registers. */
typedef struct sums {
    wide low, high;
    size_t stripe;
} sums;

static inline void take_stripe(sums *state, const uint8_t *bytes, const uint8_t *key)
{
    state->low = absorb(state->low, bytes, key);
    state->high = absorb(state->high, bytes + 32, key + 32);
}

static inline void take_next(sums *state, const uint8_t *stripe)
{
    take_stripe(state, stripe, XXH3_kSecret + state->stripe % BLOCK_STRIPES * 8);
    if (++state->stripe % BLOCK_STRIPES == 0) {
        state->low = scramble(state->low, XXH3_kSecret + SCRAMBLE_KEY, XXH_PRIME32_1);
        state->high = scramble(state->high, XXH3_kSecret + SCRAMBLE_KEY + 32, XXH_PRIME32_1);
    }
}

static inline sums sums_of(const vector_sum *sum)
{
    return (sums){load(sum->words), load(sum->words + 4), sum->stripe};
}

static inline void keep_sums(vector_sum *sum, const sums *now)
{
    store(sum->words, now->low);
    store(sum->words + 4, now->high);
    sum->stripe = now->stripe;
}

void vector_sum_begin(vector_sum *sum, const uint8_t *bytes, size_t size)
{
    static const uint64_t first[] = XXH3_INIT_ACC;
    keep_sums(sum, &(sums){load(first), load(first + 4), 0});
    sum->bytes = bytes;
    sum->size = size;
    sum->stripes = (size - 1) / STRIPE;
}

void vector_sum_write(vector_sum *sum, uint8_t *to, const uint8_t *from, size_t size)
{
    sums now = sums_of(sum);
    size_t stripes = sum->stripes;
    for (size_t at = 0; at < size; at += STRIPE) {
        /* The caller's memory is read once, so what is stored is what was summed. */
        wide words[] = {load(from + at), load(from + at + 32)};
        store(to + at, words[0]);
        store(to + at + 32, words[1]);
        if (now.stripe < stripes)
            take_next(&now, (const uint8_t *)words);
    }
    keep_sums(sum, &now);
}

uint64_t vector_sum_end(vector_sum *sum)
{
    sums now = sums_of(sum);
    while (now.stripe < sum->stripes)
        take_next(&now, sum->bytes + now.stripe * STRIPE);
    take_stripe(&now, sum->bytes + sum->size - STRIPE, XXH3_kSecret + LAST_STRIPE_KEY);
    now.low = with_key(now.low, XXH3_kSecret + MERGE_KEY);
    now.high = with_key(now.high, XXH3_kSecret + MERGE_KEY + 32);
    keep_sums(sum, &now);
    uint64_t hash = sum->size * XXH_PRIME64_1;
    for (size_t i = 0; i < 8; i += 2) {
        __uint128_t product = (__uint128_t)sum->words[i] * sum->words[i + 1];
        hash += (uint64_t)product ^ (uint64_t)(product >> 64U);
    }
    hash = (hash ^ hash >> 37U) * UINT64_C(0x165667919E3779F9);
    return hash ^ hash >> 32U;
}

#define SPECIALISED static inline __attribute__((always_inline))

/* A sum that goes along with a copy. For all that the compiler knows, any store might change a
 * vector_sum, so the loops work on this. */
typedef struct escort {
    sums now;
    size_t stripes;
    const uint8_t *bytes;
    uintptr_t upcoming;
} escort;

SPECIALISED escort escort_of(const vector_sum *sum)
{
    return (escort){sums_of(sum), sum->stripes, sum->bytes, sum->upcoming};
}

/* Takes the next GROUP of bytes, or else asks for more. */
SPECIALISED void sum_group(escort *along, vector_sum *sum)
{
    sums *now = &along->now;
    size_t at = now->stripe * STRIPE;
    bool has_group = __builtin_expect(now->stripe + GROUP / STRIPE <= along->stripes, true);
    if (!has_group && !sum->runs_dry)
        return;
    __builtin_prefetch((const void *)(along->upcoming + at));
    __builtin_prefetch((const void *)(along->upcoming + at + STRIPE));
    if (has_group) {
        /* A group begins at an even stripe, so no scramble falls within it. */
        take_stripe(now, along->bytes + at, XXH3_kSecret + now->stripe % BLOCK_STRIPES * 8);
        now->stripe++;
        take_next(now, along->bytes + at + STRIPE);
    } else {
        keep_sums(sum, now);
        sum->runs_dry(sum);
        *along = escort_of(sum);
    }
}

SPECIALISED void stream_bytes(uint8_t *to, const uint8_t *from, size_t size, size_t unit)
{
#pragma GCC unroll 8
    for (size_t at = 0; at < size; at += unit)
        if (unit == sizeof(wide))
            stream(to + at, load(from + at));
        else
            stream_unit(to + at, from + at);
}

/* `size` is the piece's. */
SPECIALISED void stream_line(uint8_t *to, const packed_rows *runs, size_t count, line piece,
                             size_t size, size_t unit, vector_sum *sum)
{
    escort along = escort_of(sum);
    size_t whole = size - size % GROUP, unsummed = 0;
    for (const packed_rows *run = runs; run < runs + count; run++) {
        const uint8_t *rows = run->data + piece.within;
        for (size_t row = 0, end = run->rows; row < end; row++, to += piece.spacing) {
            const uint8_t *from = rows + row * piece.row_bytes;
#pragma GCC unroll 2
            for (size_t at = 0; at < whole; at += GROUP) {
                sum_group(&along, sum);
                stream_bytes(to + at, from + at, GROUP, unit);
            }
            if (whole == size)
                continue;
            stream_bytes(to + whole, from + whole, size - whole, unit);
            unsummed = unsummed % GROUP + size - whole;
            if (unsummed >= GROUP)
                sum_group(&along, sum);
        }
    }
    keep_sums(sum, &along.now);
}

void vector_stream(uint8_t *to, const packed_rows *runs, size_t count, line piece, vector_sum *sum)
{
    /* Most heads have one of two sizes, and a loop that knows its size is a tenth faster. */
    const size_t small = GROUP, large = 2 * small;
    if (((uintptr_t)to | piece.size | (size_t)piece.spacing) % sizeof(wide) != 0)
        stream_line(to, runs, count, piece, piece.size, VECTOR_STREAM_UNIT, sum);
    else if (piece.size == small)
        stream_line(to, runs, count, piece, small, sizeof(wide), sum);
    else if (piece.size == large)
        stream_line(to, runs, count, piece, large, sizeof(wide), sum);
    else
        stream_line(to, runs, count, piece, piece.size, sizeof(wide), sum);
}

/* A tile is LANE bytes of each array of a band. `side` is the items in those, which has to be a
 * constant for the tile to stay in registers. */
enum {
    LANE = 16,
    MOST_SIDE = LANE / 2
};

/* Transposes 2 * side arrays. Interleaving the first half of a square's rows with the second, once
 * for each halving of its side, transposes it, and each lane of the vectors holds one square. */
SPECIALISED void transpose_half(const uint8_t *const *arrays, size_t at, size_t side, wide *out)
{
    wide rows[MOST_SIDE];
#pragma GCC unroll 8
    for (size_t i = 0; i < side; i++)
        out[i] = load_lanes(arrays[i] + at, arrays[side + i] + at);
#pragma GCC unroll 3
    for (size_t left = side; left > 1; left /= 2) {
#pragma GCC unroll 8
        for (size_t i = 0; i < side; i++)
            rows[i] = out[i];
#pragma GCC unroll 4
        for (size_t i = 0; i < side / 2; i++) {
            wide a = rows[i], b = rows[side / 2 + i];
            out[2 * i] = zip_low(a, b, LANE / side);
            out[2 * i + 1] = zip_high(a, b, LANE / side);
        }
    }
}

/* Writes the first `bytes` of two vectors. */
SPECIALISED void put(uint8_t *to, wide low, wide high, size_t bytes, bool streams)
{
    if (bytes != sizeof low && bytes != 2 * sizeof low) {
        memcpy(to, (const wide[]){low, high}, bytes);
    } else if (streams) {
        stream(to, low);
        if (bytes > sizeof low)
            stream(to + sizeof low, high);
    } else {
        store(to, low);
        if (bytes > sizeof low)
            store(to + sizeof low, high);
    }
}

/* Each item makes `lines` pieces of `bytes`, a cache line apart. */
SPECIALISED void transpose_tiles(uint8_t *to, ptrdiff_t spacing, const band *from, size_t side,
                                 size_t lines, size_t bytes, vector_sum *sum)
{
    /* Half lines will do if they follow one another. */
    bool whole = bytes == VECTOR_CACHE_LINE ? spacing % VECTOR_CACHE_LINE == 0
                                            : bytes == sizeof(wide) && spacing == (ptrdiff_t)bytes;
    bool streams = sum && whole && (uintptr_t)to % VECTOR_CACHE_LINE == 0;
    escort along = sum ? escort_of(sum) : (escort){0};
    size_t end = from->within + from->items / side * LANE;
    for (size_t at = from->within; at < end; at += LANE, to += (ptrdiff_t)side * spacing)
        for (size_t i = 0; i < lines; i++) {
            wide low[MOST_SIDE], high[MOST_SIDE] = {0};
            transpose_half(from->arrays + i * 4 * side, at, side, low);
            if (bytes > sizeof *low)
                transpose_half(from->arrays + (i * 4 + 2) * side, at, side, high);
            uint8_t *place = to + i * VECTOR_CACHE_LINE;
#pragma GCC unroll 8
            for (size_t item = 0; item < side; item++)
                put(place + (ptrdiff_t)item * spacing, low[item], high[item], bytes, streams);
            for (size_t summed = 0; sum && summed < side * bytes; summed += GROUP)
                sum_group(&along, sum);
        }
    if (sum)
        keep_sums(sum, &along.now);
}

SPECIALISED void transpose_sized(uint8_t *to, ptrdiff_t spacing, band *from, size_t size,
                                 vector_sum *sum)
{
    const size_t side = LANE / size, bytes = from->count * size, full = VECTOR_CACHE_LINE;
    for (size_t i = from->count; i < full / size; i++)
        from->arrays[i] = from->arrays[0];
    if (bytes >= full)
        transpose_tiles(to, spacing, from, side, bytes / full, full, sum);
    else if (bytes == full / 2)
        transpose_tiles(to, spacing, from, side, 1, full / 2, sum);
    else
        transpose_tiles(to, spacing, from, side, 1, bytes, sum);
    for (size_t item = from->items - from->items % side; item < from->items; item++)
        for (size_t i = 0; i < from->count; i++)
            memcpy(to + (ptrdiff_t)item * spacing + i * size,
                   from->arrays[i] + from->within + item * size, size);
}

void vector_transpose(uint8_t *to, ptrdiff_t spacing, band *from, vector_sum *sum)
{
    if (from->size == 2)
        transpose_sized(to, spacing, from, 2, sum);
    else
        transpose_sized(to, spacing, from, 4, sum);
}

void vector_fence(void)
{
    finish_streams();
}

#else

/* These are here for the linker alone: vector_available() is false. */
void vector_sum_begin(vector_sum *sum, const uint8_t *bytes, size_t size)
{
    *sum = (vector_sum){.bytes = bytes, .size = size};
}

void vector_sum_write(vector_sum *sum, uint8_t *to, const uint8_t *from, size_t size)
{
    (void)sum;
    memcpy(to, from, size);
}

uint64_t vector_sum_end(vector_sum *sum)
{
    return vector_hash(sum->bytes, sum->size);
}

void vector_stream(uint8_t *to, const packed_rows *runs, size_t count, line piece, vector_sum *sum)
{
    (void)sum;
    for (const packed_rows *run = runs; run < runs + count; run++)
        for (size_t row = 0; row < run->rows; row++, to += piece.spacing)
            memcpy(to, run->data + piece.within + row * piece.row_bytes, piece.size);
}

void vector_transpose(uint8_t *to, ptrdiff_t spacing, band *from, vector_sum *sum)
{
    (void)sum;
    for (size_t item = 0; item < from->items; item++, to += spacing)
        for (size_t i = 0; i < from->count; i++)
            memcpy(to + i * from->size, from->arrays[i] + from->within + item * from->size,
                   from->size);
}

void vector_fence(void)
{
}
#endif
