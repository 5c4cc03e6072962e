/* Probes, and the search for numbers that are not finite. */
#include "support/expect.h"
#include "support/random.h"
#include "support/suite.h"

#include <math.h>

enum {
    TENSORS = 60,
    NUMBERS = 1500
};

static double uniform(uint64_t seed, size_t tensor, size_t index)
{
    return (double)(mix(mix(seed, tensor), index) >> 11U) / 0x1p52 - 1;
}

/* Of tensors of very different scales, those from `first` on have noise added, and are scaled. */
static kvk_probe probe_of(size_t first, double noise, double factor, uint64_t seed)
{
    static double numbers[TENSORS][NUMBERS];
    kvk_sample samples[TENSORS];
    for (size_t t = 0; t < TENSORS; t++) {
        for (size_t i = 0; i < NUMBERS; i++) {
            double number = uniform(0, t, i);
            if (t >= first)
                number = (number + noise * uniform(seed, t, i)) * factor;
            numbers[t][i] = number * pow(10, (double)(t % 5) - 2);
        }
        samples[t] = (kvk_sample){KVK_F64, numbers[t], NUMBERS};
    }
    kvk_probe made;
    assert_ok(kvk_probe_make(samples, TENSORS, 0.05, &made));
    return made;
}

START_TEST(distance_is_about_the_relative_error)
{
    static const double errors[] = {0.01, 0.05, 0.3};
    kvk_probe plain = probe_of(0, 0, 1, 0);
    for (size_t i = 0; i < COUNT(errors); i++) {
        double error = errors[i];
        uint64_t seed = (uint64_t)_i + 1;
        ck_assert_double_eq_tol(kvk_probe_distance(plain.text, probe_of(0, error, 1, seed).text),
                                1.3 * error, error / 2);
        ck_assert_double_eq_tol(kvk_probe_distance(plain.text, probe_of(56, error, 1, seed).text),
                                error, error / 2);
        ck_assert_double_eq_tol(kvk_probe_distance(plain.text, probe_of(56, 0, 1 + error, 0).text),
                                error, error / 4);
    }
    ck_assert_double_eq(kvk_probe_distance(plain.text, plain.text), 0);
}
END_TEST

/* Stores hold probes, so the same tensors must give this text for ever. */
START_TEST(text_of_a_probe_never_changes)
{
    const float numbers[] = {1, -2, 3, NAN, 5};
    kvk_probe made;
    assert_ok(kvk_probe_make(&(kvk_sample){KVK_F32, numbers, 5}, 1, 0.25, &made));
    ck_assert_str_eq(made.text,
                     "0800000000000000000000000f5f0000f5c000000000e661fae0000000000000000003aa");
    ck_assert(isinf(kvk_probe_distance(made.text, probe_of(0, 0, 1, 0).text)));
    ck_assert(isinf(kvk_probe_distance("no probe", "no probe")));
    ck_assert(isinf(kvk_probe_distance(made.text, NULL)));
    assert_fails(kvk_probe_make(&(kvk_sample){KVK_F32, numbers, 5}, 1, 0, &made), KVK_INVALID,
                 "tolerance");
    assert_fails(kvk_probe_make(&(kvk_sample){KVK_OPAQUE(7), numbers, 5}, 1, 1, &made),
                 KVK_UNSUPPORTED, "ggml_7");
}
END_TEST

static const kvk_dtype dtypes[] = {KVK_F64,     KVK_F32,  KVK_F16,  KVK_BF16, KVK_F8_E4M3,
                                   KVK_F8_E5M2, KVK_Q8_0, KVK_Q4_0, KVK_I16};

/* The top 16 bits of a float, or a group's scale, take every value at each of several places. */
START_TEST(finite_agrees_with_decoding)
{
    kvk_dtype dtype = dtypes[_i];
    bool grouped = kvk_dtype_bytes(dtype, 1) == 0;
    size_t each = grouped ? 32 : 1, size = kvk_dtype_bytes(dtype, each), units = 11;
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        uint8_t bytes[512] = {0}, *unit = bytes + 1 + bits % units * size;
        double numbers[32];
        memcpy(grouped || size == 1 ? unit : unit + size - 2, &bits, size == 1 ? 1 : 2);
        assert_ok(kvk_decode(dtype, unit, each, numbers));
        assert_equal(kvk_is_finite(dtype, bytes + 1, units * each), isfinite(numbers[0]) != 0);
    }
}
END_TEST

START_TEST(finite_knows_the_scale_and_the_minimum_of_q5_1)
{
    uint16_t groups[24] = {0};
    for (size_t i = 0; i < COUNT(groups); i++) {
        groups[i] = 0x7e00;
        assert_equal(kvk_is_finite(KVK_OPAQUE(7), groups, sizeof groups), i % 12 >= 2);
        groups[i] = 0;
    }
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("probe");
    TCase *tests = add_case(suite, "probe");
    tcase_add_loop_test(tests, distance_is_about_the_relative_error, 0, 5);
    tcase_add_test(tests, text_of_a_probe_never_changes);
    tcase_add_loop_test(tests, finite_agrees_with_decoding, 0, COUNT(dtypes));
    tcase_add_test(tests, finite_knows_the_scale_and_the_minimum_of_q5_1);
    return suite;
}
