#include "kvkeep/number.h"

#include "common/command.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    QUANTISED_GROUP = 32,
    /* Enough beyond a double's 17 to tell which of two neighbours is nearer. */
    EXPANSION_DIGITS = 25,
    /* Other magnitudes take an exponent: 1e-5, 1e16. */
    LEAST_PLAIN_POWER = -4,
    GREATEST_PLAIN_POWER = 15
};

/* digits x 10^exponent */
typedef struct decimal {
    uint64_t digits;
    int exponent;
} decimal;

/* A positive, finite number and its leading digits, the first worth 10^power. */
typedef struct expansion {
    kvk_dtype dtype;
    double value;
    char digits[EXPANSION_DIGITS + 1];
    int power;
} expansion;

static expansion expand(kvk_dtype dtype, double value)
{
    char text[EXPANSION_DIGITS + 16];
    snprintf(text, sizeof text, "%.*e", EXPANSION_DIGITS - 1, value);
    expansion exact = {.dtype = dtype, .value = value, .digits = {text[0]}};
    memcpy(exact.digits + 1, text + 2, EXPANSION_DIGITS - 1);
    exact.power = (int)strtol(text + EXPANSION_DIGITS + 2, NULL, 10);
    return exact;
}

static bool rounds_to(const expansion *exact, double read)
{
    if (exact->dtype == KVK_F64)
        return read == exact->value;
    unsigned char stored[sizeof(float)];
    return kvk_encode(exact->dtype, &read, 1, stored) == KVK_OK &&
           kvk_decode(exact->dtype, stored, 1, &read) == KVK_OK && read == exact->value;
}

static bool reads_back(const expansion *exact, decimal candidate)
{
    /* One operation on two exact doubles rounds as strtod() does, at a tenth of the cost. */
    static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                    1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    size_t scale = (size_t)abs(candidate.exponent);
    if (FLT_EVAL_METHOD == 0 && candidate.digits >> DBL_MANT_DIG == 0 && scale < COUNT(powers)) {
        double digits = (double)candidate.digits;
        return rounds_to(exact,
                         candidate.exponent < 0 ? digits / powers[scale] : digits * powers[scale]);
    }
    char text[40];
    snprintf(text, sizeof text, "%" PRIu64 "e%d", candidate.digits, candidate.exponent);
    /* 7.038531e-26 is one float when read directly and another by way of a double. */
    if (exact->dtype == KVK_F32 && (double)strtof(text, NULL) != exact->value)
        return false;
    return rounds_to(exact, strtod(text, NULL));
}

/* The decimals of `count` digits on either side of the number, the nearer first. */
static void neighbours(const expansion *exact, int count, decimal pair[2])
{
    uint64_t below = 0;
    for (int i = 0; i < count; i++)
        below = below * 10 + (uint64_t)(exact->digits[i] - '0');
    const char *rest = exact->digits + count;
    bool halfway = rest[0] == '5' && rest[1 + strspn(rest + 1, "0")] == '\0';
    bool up = halfway ? below % 2 == 1 : rest[0] >= '5';
    int exponent = exact->power - count + 1;
    pair[0] = (decimal){up ? below + 1 : below, exponent};
    pair[1] = (decimal){up ? below : below + 1, exponent};
}

static decimal without_zeros(decimal number)
{
    for (; number.digits && number.digits % 10 == 0; number.exponent++)
        number.digits /= 10;
    return number;
}

static int sufficient_digits(kvk_dtype dtype)
{
    if (dtype == KVK_F64)
        return DBL_DECIMAL_DIG;
    return dtype == KVK_F32 ? FLT_DECIMAL_DIG : 5;
}

/* The farther neighbour matters at a power of two, where more rounds down to the
 * number than up. If neither reads back, nothing shorter does. */
static decimal shortest(kvk_dtype dtype, double value)
{
    expansion exact = expand(dtype, value);
    decimal pair[2];
    neighbours(&exact, sufficient_digits(dtype), pair);
    decimal best = without_zeros(pair[0]);
    for (int count = 0; (count = exact.power - best.exponent) > 0;) {
        neighbours(&exact, count, pair);
        if (reads_back(&exact, pair[0]))
            best = without_zeros(pair[0]);
        else if (reads_back(&exact, pair[1]))
            best = without_zeros(pair[1]);
        else
            break;
    }
    return best;
}

static numeral spell(const char *sign, decimal number)
{
    static const char zeros[] = "000000000000000";
    char digits[DBL_DECIMAL_DIG + 1];
    int count = snprintf(digits, sizeof digits, "%" PRIu64, number.digits);
    int whole = count + number.exponent;
    numeral result = {.finite = true};
    char *end = stpcpy(result.text, sign);
    size_t room = sizeof result.text - strlen(sign);
    if (whole - 1 < LEAST_PLAIN_POWER || whole - 1 > GREATEST_PLAIN_POWER)
        snprintf(end, room, "%c%s%se%d", digits[0], count > 1 ? "." : "", digits + 1, whole - 1);
    else if (whole <= 0)
        snprintf(end, room, "0.%.*s%s", -whole, zeros, digits);
    else if (whole < count)
        snprintf(end, room, "%.*s.%s", whole, digits, digits + whole);
    else
        snprintf(end, room, "%s%.*s", digits, number.exponent, zeros);
    return result;
}

static numeral format_real(kvk_dtype dtype, double value)
{
    if (isnan(value))
        return (numeral){"nan", false};
    if (isinf(value))
        return value < 0 ? (numeral){"-inf", false} : (numeral){"inf", false};
    /* Most JSON parsers take "-0" for the integer 0. */
    if (value == 0)
        return signbit(value) ? (numeral){"-0.0", true} : (numeral){"0", true};
    return spell(value < 0 ? "-" : "", shortest(dtype, fabs(value)));
}

static numeral format_integer(kvk_dtype dtype, const unsigned char *element)
{
    int64_t integer = 0;
    if (dtype == KVK_I64 || dtype == KVK_U64) {
        memcpy(&integer, element, sizeof integer);
    } else {
        double value = 0;
        (void)kvk_decode(dtype, element, 1, &value);
        integer = (int64_t)value;
    }
    numeral result = {.finite = true};
    if (dtype == KVK_U64)
        snprintf(result.text, sizeof result.text, "%" PRIu64, (uint64_t)integer);
    else
        snprintf(result.text, sizeof result.text, "%" PRId64, integer);
    return result;
}

static numeral format_element(kvk_dtype dtype, const unsigned char *row, size_t index)
{
    bool quantised = kvk_dtype_bytes(dtype, 1) == 0;
    size_t group = quantised ? QUANTISED_GROUP : 1;
    const unsigned char *start = row + kvk_dtype_bytes(dtype, index - index % group);
    if (dtype >= KVK_I8 && dtype <= KVK_U64)
        return format_integer(dtype, start);
    double values[QUANTISED_GROUP];
    (void)kvk_decode(dtype, start, group, values);
    /* An f16 scale times a small integer is exact in f32. */
    return format_real(quantised ? KVK_F32 : dtype, values[index % group]);
}

/* Most caches are f16 or bf16, whose few values come up again and again. */
static numeral format_remembered(kvk_dtype dtype, const unsigned char *element)
{
    static struct {
        kvk_dtype dtype;
        numeral number;
    } known[UINT16_MAX + 1];
    uint16_t bits = 0;
    memcpy(&bits, element, sizeof bits);
    if (known[bits].dtype != dtype) {
        known[bits].dtype = dtype;
        known[bits].number = format_element(dtype, element, 0);
    }
    return known[bits].number;
}

numeral number_format(kvk_dtype dtype, const unsigned char *row, size_t index)
{
    if (dtype == KVK_F16 || dtype == KVK_BF16)
        return format_remembered(dtype, row + index * sizeof(uint16_t));
    return format_element(dtype, row, index);
}

const char *number_in_csv(const numeral *number)
{
    return !number->finite && number->text[0] == '-' ? "-1e999" : number->text;
}
