/* Parses and prints numbers. The program stays in the C locale, so the decimal mark is a point. Any thread.
 */
#include "client/cli/file/numeral.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool parse_integer(const char *text, struct number *number)
{
    bool negative = *text == '-';
    const char *digits = text + (negative || *text == '+');
    char *end;
    if (!isdigit((unsigned char)*digits))
        return false;
    errno = 0;
    uint64_t size = strtoull(digits, &end, digits[1] == 'x' || digits[1] == 'X' ? 16 : 10);
    /* Minus zero is left to the floats, which can hold it. */
    if (*end || errno || (negative && (size == 0 || size > UINT64_C(1) << 63)))
        return false;
    *number = (struct number){negative ? NUMBER_NEGATIVE : NUMBER_UNSIGNED, .u = negative ? 0 - size : size};
    return true;
}

enum numeral_result numeral_parse(const char *text, struct number *number)
{
    char *end;
    if (parse_integer(text, number))
        return NUMERAL_OK;
    errno = 0;
    *number = (struct number){NUMBER_FLOAT, .f = strtod(text, &end)};
    if (end != text && !*end && !isspace((unsigned char)*text))
        return errno == ERANGE && isinf(number->f) ? NUMERAL_DOES_NOT_FIT : NUMERAL_OK;
    *number = (struct number){NUMBER_UNSIGNED, .u = strcasecmp(text, "true") == 0};
    return number->u || strcasecmp(text, "false") == 0 ? NUMERAL_OK : NUMERAL_NOT_A_NUMBER;
}

enum numeral_result numeral_convert(struct number number, enum dtype dtype, void *element)
{
    if (!number_store(number, dtype, element))
        return NUMERAL_DOES_NOT_FIT;
    if (number.kind == NUMBER_FLOAT || !dtype_is_float(dtype))
        return NUMERAL_OK;
    long double exact = number.kind == NUMBER_NEGATIVE ? (long double)number.i : (long double)number.u;
    return number_load(dtype, element).f == exact ? NUMERAL_OK : NUMERAL_ROUNDED;
}

enum numeral_result numeral_store(const char *text, enum dtype dtype, void *element)
{
    struct number number;
    enum numeral_result result = numeral_parse(text, &number);
    if (result != NUMERAL_OK)
        return result;
    if (number.kind == NUMBER_FLOAT && !dtype_is_float(dtype)) {
        /* numpy.savetxt writes integers as 9.007199254740993000e+15, which a double would round. */
        errno = 0;
        long double exact = strtold(text, NULL);
        if (errno || !(exact >= -0x1p63L && exact < 0x1p64L) || exact != truncl(exact))
            return NUMERAL_DOES_NOT_FIT;
        number = exact < 0 ? (struct number){NUMBER_NEGATIVE, .i = (int64_t)exact}
                           : (struct number){NUMBER_UNSIGNED, .u = (uint64_t)exact};
    }
    return numeral_convert(number, dtype, element);
}

bool numeral_may_be_rounded(const char *text)
{
    struct number number;
    if (numeral_parse(text, &number) != NUMERAL_OK || number.kind != NUMBER_FLOAT)
        return false;
    const char *point = strchr(text, '.'), *exponent = strpbrk(text, "eE");
    long decimals = point && exponent ? exponent - point - 1 : 0;
    return fabs(number.f) >= 0x1p53 || (exponent && strtol(exponent + 1, NULL, 10) > decimals);
}

const char *numeral_format(enum dtype dtype, const void *element, char text[NUMBER_TEXT_BYTES])
{
    struct number number = number_load(dtype, element);
    if (number.kind != NUMBER_FLOAT)
        return number_format(number, text);
    if (!isfinite(number.f) || (fabs(number.f) < 1e15 && number.f == trunc(number.f))) {
        snprintf(text, NUMBER_TEXT_BYTES, "%.0f", number.f);
        return text;
    }
    for (int digits = dtype == DTYPE_F16 ? 3 : dtype == DTYPE_F32 ? 6 : 15; digits <= 17; digits++) {
        uint64_t again;
        if (snprintf(text, NUMBER_TEXT_BYTES, "%.*g", digits, number.f) < NUMBER_TEXT_BYTES &&
            numeral_store(text, dtype, &again) <= NUMERAL_ROUNDED &&
            memcmp(&again, element, dtype_size(dtype)) == 0)
            break;
    }
    return text;
}
