#include "support/expect.h"
#include "support/suite.h"

#include <fenv.h>
#include <float.h>
#include <math.h>

static double decoded(kvk_dtype dtype, uint32_t bits)
{
    uint8_t byte = (uint8_t)bits;
    uint16_t half = (uint16_t)bits;
    double number = 0;
    uint64_t size = kvk_dtype_bytes(dtype, 1);
    const void *element = size == 1 ? (const void *)&byte : &half;
    assert_ok(kvk_decode(dtype, size == 4 ? &bits : element, 1, &number));
    return number;
}

static uint32_t encoded(kvk_dtype dtype, double number)
{
    union {
        uint8_t u8;
        uint16_t u16;
        uint32_t u32;
    } element = {.u32 = 0};
    assert_ok(kvk_encode(dtype, &number, 1, &element));
    uint64_t size = kvk_dtype_bytes(dtype, 1);
    if (size == 1)
        return element.u8;
    return size == 2 ? element.u16 : element.u32;
}

static kvk_status encode_one(kvk_dtype dtype, double number)
{
    uint64_t element = 0;
    return kvk_encode(dtype, &number, 1, &element);
}

START_TEST(every_name_parses_back)
{
    int named = 0;
    for (kvk_dtype dtype = 0; dtype < 1000; dtype++) {
        const char *name = kvk_dtype_name(dtype);
        assert_equal(name != NULL, kvk_dtype_bytes(dtype, 32) != 0);
        if (!name)
            continue;
        kvk_dtype parsed = 0;
        assert_ok(kvk_dtype_parse(name, &parsed));
        assert_equal(parsed, dtype);
        named++;
    }
    assert_equal(named, 16 + 256);
    ck_assert_str_eq(kvk_dtype_name(KVK_F8_E4M3), "f8_e4m3");
    ck_assert_str_eq(kvk_dtype_name(KVK_OPAQUE(0)), "ggml_0");
    ck_assert_str_eq(kvk_dtype_name(KVK_OPAQUE(255)), "ggml_255");
}
END_TEST

START_TEST(unknown_name_lists_the_known)
{
    kvk_dtype dtype = 0;
    assert_fails(kvk_dtype_parse("ggml_256", &dtype), KVK_INVALID, "\"ggml_256\"");
    for (dtype = KVK_F64; dtype <= KVK_Q4_0; dtype++)
        assert_fails(kvk_dtype_parse("half", &dtype), KVK_INVALID, kvk_dtype_name(dtype));
}
END_TEST

START_TEST(sizes_count_whole_groups)
{
    assert_equal(kvk_dtype_bytes(KVK_BF16, 3), 6);
    assert_equal(kvk_dtype_bytes(KVK_Q8_0, 64), 68);
    assert_equal(kvk_dtype_bytes(KVK_Q4_0, 64), 36);
    assert_equal(kvk_dtype_bytes(KVK_Q4_0, 48), 0);
    assert_equal(kvk_dtype_bytes(KVK_OPAQUE(20), 7), 7);
    assert_equal(kvk_dtype_bytes(KVK_F64, UINT64_MAX / 4), 0);
}
END_TEST

static const struct {
    kvk_dtype dtype;
    uint32_t one, largest_bits;
    int nans;
    double smallest, largest;
} floats[] = {
    {KVK_F16, 0x3c00, 0x7bff, 2046, 0x1p-24, 65504},
    {KVK_BF16, 0x3f80, 0x7f7f, 254, 0x1p-133, 0x1.fep127},
    {KVK_F8_E4M3, 0x38, 0x7e, 2, 0x1p-9, 448},
    {KVK_F8_E5M2, 0x3c, 0x7b, 6, 0x1p-16, 57344},
};

START_TEST(every_small_float_round_trips)
{
    kvk_dtype dtype = floats[_i].dtype;
    int nans = 0;
    for (uint32_t bits = 0; bits < 1U << (8 * kvk_dtype_bytes(dtype, 1)); bits++) {
        double number = decoded(dtype, bits);
        nans += isnan(number) != 0;
        if (!isnan(number))
            assert_equal(encoded(dtype, number), bits);
    }
    assert_equal(nans, floats[_i].nans);
    ck_assert_double_nan(decoded(dtype, encoded(dtype, NAN)));
    ck_assert_double_eq(decoded(dtype, floats[_i].one), 1);
    ck_assert_double_eq(decoded(dtype, 1), floats[_i].smallest);
    ck_assert_double_eq(decoded(dtype, floats[_i].largest_bits), floats[_i].largest);
}
END_TEST

/* The neighbours of a tie are what a detour through float gets wrong. */
START_TEST(every_tie_goes_to_even_in_any_rounding_mode)
{
    kvk_dtype dtype = floats[_i].dtype;
    assert_equal(fesetround(FE_UPWARD), 0);
    for (uint32_t bits = 0; bits < floats[_i].largest_bits; bits++) {
        double tie = (decoded(dtype, bits) + decoded(dtype, bits + 1)) / 2;
        assert_equal(encoded(dtype, tie), bits + bits % 2);
        assert_equal(encoded(dtype, nextafter(tie, 0)), bits);
        assert_equal(encoded(dtype, nextafter(tie, INFINITY)), bits + 1);
    }
    assert_equal(fesetround(FE_TONEAREST), 0);
}
END_TEST

START_TEST(f32_agrees_with_the_compiler)
{
    for (int exponent = -160; exponent < 127; exponent++) {
        for (int step = -999; step <= 999; step += 2) {
            double number = ldexp(step / 777.0, exponent);
            float expected = (float)number;
            uint32_t bits = encoded(KVK_F32, number);
            assert_bytes(&bits, &expected, sizeof bits);
            assert_that(decoded(KVK_F32, bits) == expected, "%a decodes wrongly", number);
        }
    }
}
END_TEST

START_TEST(floats_refuse_what_overflows)
{
    assert_equal(encoded(KVK_F16, 65519.99), 0x7bff);
    assert_fails(encode_one(KVK_F16, 65520), KVK_INVALID, "f16", "65520", "out of range");
    assert_equal(encoded(KVK_F8_E4M3, -464), 0xfe);
    assert_fails(encode_one(KVK_F8_E4M3, 464.5), KVK_INVALID, "464.5");
    assert_fails(encode_one(KVK_F8_E4M3, INFINITY), KVK_INVALID, "no infinities");
    assert_fails(encode_one(KVK_F32, -DBL_MAX), KVK_INVALID, "out of range");
    assert_equal(encoded(KVK_F16, -DBL_TRUE_MIN), 0x8000);
}
END_TEST

static const struct {
    kvk_dtype dtype;
    double least, end;
} integers[] = {
    {KVK_I8, -128, 128},        {KVK_U8, 0, 256},           {KVK_I16, -32768, 32768},
    {KVK_U16, 0, 65536},        {KVK_I32, -0x1p31, 0x1p31}, {KVK_U32, 0, 0x1p32},
    {KVK_I64, -0x1p63, 0x1p63}, {KVK_U64, 0, 0x1p64},
};

START_TEST(every_small_integer_round_trips)
{
    uint32_t count = (uint32_t)(integers[_i].end - integers[_i].least);
    for (uint32_t bits = 0; bits < count; bits++) {
        double number = bits < integers[_i].end ? bits : (double)bits - count;
        assert_equal(decoded(integers[_i].dtype, bits), number);
        assert_equal(encoded(integers[_i].dtype, number), bits);
    }
}
END_TEST

START_TEST(integers_hold_their_range_and_no_more)
{
    kvk_dtype dtype = integers[_i].dtype;
    double ends[2] = {integers[_i].least, floor(nextafter(integers[_i].end, 0))}, back[2];
    uint8_t unaligned[17];
    assert_ok(kvk_encode(dtype, ends, 2, unaligned + 1));
    assert_ok(kvk_decode(dtype, unaligned + 1, 2, back));
    assert_bytes(back, ends, sizeof ends);
    assert_fails(encode_one(dtype, integers[_i].end), KVK_INVALID, "out of range");
    assert_fails(encode_one(dtype, floor(nextafter(ends[0], -INFINITY))), KVK_INVALID, "range");
    assert_fails(encode_one(dtype, 1 + DBL_EPSILON), KVK_INVALID, "1.0000000000000002", "fraction");
    assert_fails(encode_one(dtype, NAN), KVK_INVALID, "finite");
}
END_TEST

/* What the gguf package makes of 0.37 * i - 5. */
static const struct {
    kvk_dtype dtype;
    const char *bytes;
    double step;
} groups[] = {
    {KVK_Q8_0,
     "\x85\x2a\x9e\xa5\xac\xb4\xbb\xc2\xc9\xd1\xd8\xdf\xe6\xee\xf5\xfc\x04"
     "\x0b\x12\x19\x21\x28\x2f\x36\x3e\x45\x4c\x53\x5b\x62\x69\x70\x78\x7f",
     6.47 / 127},
    {KVK_Q4_0, "\x78\xba\x7e\x6e\x6d\x5d\x5c\x5c\x4b\x4b\x3b\x3a\x2a\x29\x19\x18\x08\x07",
     6.47 / 8},
};

START_TEST(groups_have_the_bytes_of_ggml)
{
    kvk_dtype dtype = groups[_i].dtype;
    size_t size = (size_t)kvk_dtype_bytes(dtype, 32);
    double numbers[64] = {1e-40}, back[64];
    uint8_t bytes[68];
    for (int i = 0; i < 32; i++)
        numbers[32 + i] = 0.37 * i - 5;
    assert_ok(kvk_encode(dtype, numbers, 64, bytes));
    assert_bytes(bytes + size, groups[_i].bytes, size);
    assert_ok(kvk_decode(dtype, bytes, 64, back));
    for (int i = 0; i < 64; i++)
        ck_assert_double_eq_tol(back[i], numbers[i], groups[_i].step * 0.55);
}
END_TEST

START_TEST(groups_name_the_number_that_does_not_fit)
{
    double numbers[64] = {[40] = -1e300};
    uint8_t bytes[68];
    assert_fails(kvk_encode(groups[_i].dtype, numbers, 64, bytes), KVK_INVALID, "index 40");
    numbers[33] = NAN;
    assert_fails(kvk_encode(groups[_i].dtype, numbers, 64, bytes), KVK_INVALID, "index 33");
    assert_fails(kvk_decode(groups[_i].dtype, bytes, 31, numbers), KVK_INVALID, "groups of 32");
}
END_TEST

START_TEST(opaque_and_unknown_dtypes_do_not_convert)
{
    double number = 0;
    assert_fails(kvk_decode(KVK_OPAQUE(20), "x", 1, &number), KVK_UNSUPPORTED, "ggml_20");
    assert_fails(encode_one(KVK_OPAQUE(20), 1), KVK_UNSUPPORTED, "opaque");
    assert_fails(encode_one(17, 1), KVK_INVALID, "17");
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("dtype");
    TCase *tests = add_case(suite, "dtype");
    tcase_add_test(tests, every_name_parses_back);
    tcase_add_test(tests, unknown_name_lists_the_known);
    tcase_add_test(tests, sizes_count_whole_groups);
    tcase_add_loop_test(tests, every_small_float_round_trips, 0, COUNT(floats));
    tcase_add_loop_test(tests, every_tie_goes_to_even_in_any_rounding_mode, 0, COUNT(floats));
    tcase_add_test(tests, f32_agrees_with_the_compiler);
    tcase_add_test(tests, floats_refuse_what_overflows);
    tcase_add_loop_test(tests, every_small_integer_round_trips, 0, 4);
    tcase_add_loop_test(tests, integers_hold_their_range_and_no_more, 0, COUNT(integers));
    tcase_add_loop_test(tests, groups_have_the_bytes_of_ggml, 0, COUNT(groups));
    tcase_add_loop_test(tests, groups_name_the_number_that_does_not_fit, 0, COUNT(groups));
    tcase_add_test(tests, opaque_and_unknown_dtypes_do_not_convert);
    return suite;
}
