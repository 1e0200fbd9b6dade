/* Numbers as text, both ways, with no bits lost. Any thread. */
#ifndef CLIENT_CLI_FILE_NUMERAL_H
#define CLIENT_CLI_FILE_NUMERAL_H

#include "proto/dtype.h"

enum numeral_result {
    NUMERAL_OK,
    NUMERAL_ROUNDED, /* stored, but it was an integer and is now another */
    NUMERAL_NOT_A_NUMBER,
    NUMERAL_DOES_NOT_FIT
};

/* Takes integers (0x too), decimals, nan, inf, true and false. */
enum numeral_result numeral_parse(const char *text, struct number *number);
enum numeral_result numeral_convert(struct number number, enum dtype dtype, void *element);
enum numeral_result numeral_store(const char *text, enum dtype dtype, void *element);
/* For a number that fits an integer type: whether it is written as a float that may stand for other integers
 * too, as 1.23457E+18 and 9007199254740992.0 do. */
bool numeral_may_be_rounded(const char *text);

/* A short text that numeral_store turns back into the same element, a NaN's payload aside. Returns `text`. */
const char *numeral_format(enum dtype dtype, const void *element, char text[NUMBER_TEXT_BYTES]);

#endif
