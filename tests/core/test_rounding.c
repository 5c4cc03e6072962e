/* The fast conversions against slow ones that follow the definitions. */
#include "core/numeric/numbers.h"
#include "support/expect.h"
#include "support/random.h"
#include "support/suite.h"

#include <fenv.h>
#include <float.h>
#include <math.h>

static const struct format {
    kvk_dtype dtype;
    int digits, min_exponent;
    double largest;
} formats[] = {
    {KVK_F16, 11, -14, 65504}, {KVK_BF16, 8, -126, 0x1.fep127}, {KVK_F32, 24, -126, FLT_MAX}};

static const int modes[] = {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};

static double nearest(const struct format *to, double number)
{
    if (!isfinite(number) || number == 0)
        return number;
    int exponent = ilogb(number) > to->min_exponent ? ilogb(number) : to->min_exponent;
    double steps = ldexp(fabs(number), to->digits - 1 - exponent), below = floor(steps);
    bool up = steps - below > 0.5 || (steps - below == 0.5 && fmod(below, 2) == 1);
    double size = ldexp(below + up, exponent + 1 - to->digits);
    return copysign(size > to->largest || fabs(number) > 0x1p200 ? INFINITY : size, number);
}

static double f16_value(uint16_t bits)
{
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 0 ? ldexp(fraction, -24) : ldexp(1024 + fraction, exponent - 25);
    if (exponent == 31)
        size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

static void assert_same(double actual, double expected, double from)
{
    bool same = actual == expected && !signbit(actual) == !signbit(expected);
    assert_that(same || (isnan(actual) && isnan(expected)), "%a became %a, not %a", from, actual,
                expected);
}

static void recast(kvk_dtype from, const void *elements, size_t count, kvk_dtype to,
                   double *numbers)
{
    uint8_t unaligned[1 + FLOAT_RUN * sizeof(double)];
    numbers_recast(from, elements, count, to, unaligned + 1);
    assert_ok(kvk_decode(to, unaligned + 1, count, numbers));
}

static void assert_rounds(kvk_dtype from, const void *elements, const struct format *to)
{
    double exact[FLOAT_RUN], rounded[FLOAT_RUN];
    assert_ok(kvk_decode(from, elements, FLOAT_RUN, exact));
    recast(from, elements, FLOAT_RUN, to->dtype, rounded);
    for (size_t i = 0; i < FLOAT_RUN; i++)
        assert_same(rounded[i], nearest(to, exact[i]), exact[i]);
}

START_TEST(every_f16_decodes_exactly)
{
    static uint16_t all[1 << 16];
    static double numbers[COUNT(all)];
    for (size_t i = 0; i < COUNT(all); i++)
        all[i] = (uint16_t)i;
    fesetround(modes[_i]);
    assert_ok(kvk_decode(KVK_F16, all, COUNT(all), numbers));
    for (size_t i = 0; i < COUNT(all); i++)
        assert_same(numbers[i], f16_value(all[i]), (double)i);
}
END_TEST

/* Every pattern of the top 20 bits, which have all ties, with the least and most below them. */
START_TEST(floats_round_to_nearest_even)
{
    static const uint32_t tails[] = {0, 1, 0xfff};
    float run[FLOAT_RUN];
    fesetround(modes[_i / 2]);
    for (uint32_t top = 0; top < 1U << 20U; top += FLOAT_RUN)
        for (size_t t = 0; t < COUNT(tails); t++) {
            for (uint32_t i = 0; i < FLOAT_RUN; i++)
                memcpy(&run[i], &(uint32_t){(top + i) << 12U | tails[t]}, sizeof *run);
            bool plain = fabsf(run[0]) < 0x1p-26F || fabsf(run[0]) > 0x1p17F;
            if (_i == 0 || !plain || top / FLOAT_RUN % 16 >= 14 || top / FLOAT_RUN % 512 == 0)
                assert_rounds(KVK_F32, run, &formats[_i % 2]);
        }
}
END_TEST

/* A number just beside a tie would land on it in a float, and then round the wrong way. */
START_TEST(doubles_round_once)
{
    const struct format *to = &formats[_i];
    rng random = {1};
    double run[FLOAT_RUN];
    for (int round = 0; round < 100; round++) {
        for (size_t i = 0; i < FLOAT_RUN; i++) {
            double steps = (double)rng_between(&random, -(2 << to->digits), 2 << to->digits);
            double nudge = ldexp((double)rng_between(&random, -1, 1), -25);
            int64_t exponent = rng_between(&random, to->min_exponent - 30, 2 - to->min_exponent);
            run[i] = ldexp(steps + nudge, (int)exponent - to->digits);
        }
        assert_rounds(KVK_F64, run, to);
    }
}
END_TEST

START_TEST(any_bytes_of_any_dtype_round_right)
{
    rng random = {(uint64_t)_i};
    uint64_t run[FLOAT_RUN];
    for (int round = 0; round < 30; round++) {
        for (size_t i = 0; i < FLOAT_RUN; i++)
            run[i] = rng_next(&random);
        assert_rounds((kvk_dtype)_i, run, &formats[round % 3]);
    }
}
END_TEST

START_TEST(wide_integers_round_once)
{
    const int64_t tie = (INT64_C(1) << 62) + (INT64_C(1) << 38);
    const int64_t integers[] = {tie - 1, tie, tie + 1, -tie - 1, INT64_MIN};
    const double expected[] = {0x1p62, 0x1p62, 0x1.000002p62, -0x1.000002p62, -0x1p63};
    double numbers[COUNT(integers)];
    recast(KVK_I64, integers, COUNT(integers), KVK_F32, numbers);
    assert_bytes(numbers, expected, sizeof expected);
    recast(KVK_U64, &(uint64_t){UINT64_MAX}, 1, KVK_BF16, numbers);
    assert_same(numbers[0], 0x1p64, 0);
    recast(KVK_I64, &integers[2], 1, KVK_F64, numbers);
    assert_same(numbers[0], (double)tie, 0);
}
END_TEST

static void quantise(kvk_dtype dtype, const double *group, double *expected)
{
    float peak = 0;
    for (size_t i = 0; i < GROUP; i++)
        peak = fabsf((float)group[i]) > fabsf(peak) ? (float)group[i] : peak;
    float scale = dtype == KVK_Q8_0 ? fabsf(peak) / 127 : peak / -8;
    float inverse = fabsf(scale) >= FLT_MIN ? 1 / scale : 0;
    for (size_t i = 0; i < GROUP; i++) {
        volatile float scaled = (float)group[i] * inverse; /* never fused with the sum below */
        float level = dtype == KVK_Q8_0 ? roundf(scaled) : fminf(15, truncf(scaled + 8.5F)) - 8;
        expected[i] = nearest(&formats[0], scale) * level;
    }
}

/* Halves up to 127 give ties, and equal peaks of both signs. */
START_TEST(groups_quantise_by_the_definition)
{
    rng random = {2};
    for (int round = 0; round < 20000; round++) {
        double group[GROUP], expected[GROUP], actual[GROUP];
        uint8_t bytes[2 + GROUP];
        int exponent = (int)rng_between(&random, round % 8 ? -20 : -150, 8);
        for (size_t i = 0; i < GROUP; i++)
            group[i] = ldexp((double)rng_between(&random, -254, 254), exponent);
        assert_ok(kvk_encode((kvk_dtype)_i, group, GROUP, bytes));
        assert_ok(kvk_decode((kvk_dtype)_i, bytes, GROUP, actual));
        quantise((kvk_dtype)_i, group, expected);
        for (size_t i = 0; i < GROUP; i++)
            assert_same(actual[i] + 0.0, expected[i] + 0.0, group[i]);
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("rounding");
    TCase *tests = add_case(suite, "rounding");
    tcase_add_loop_test(tests, every_f16_decodes_exactly, 0, COUNT(modes));
    tcase_add_loop_test(tests, floats_round_to_nearest_even, 0, 2 * COUNT(modes));
    tcase_add_loop_test(tests, doubles_round_once, 0, COUNT(formats));
    tcase_add_loop_test(tests, any_bytes_of_any_dtype_round_right, KVK_F64, KVK_Q4_0 + 1);
    tcase_add_test(tests, wide_integers_round_once);
    tcase_add_loop_test(tests, groups_quantise_by_the_definition, KVK_Q8_0, KVK_Q4_0 + 1);
    return suite;
}
