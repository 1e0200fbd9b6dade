/* Fuzzes the command line's file reader: tables, lists, vectors, .npy and raw. The first three bytes choose
 * the options. Whatever is accepted must be readable to its end, and each element must survive being printed
 * and parsed.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/file/input.h"
#include "client/cli/file/numeral.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void check_elements(struct input *input)
{
    struct error error;
    for (uint64_t i = 0; i < input->count; i++) {
        uint64_t element = 0, again = 0;
        char text[NUMBER_TEXT_BYTES];
        if (input_take(input, &element, dtype_size(input->dtype), &error))
            abort();
        if (numeral_store(numeral_format(input->dtype, &element, text), input->dtype, &again) != NUMERAL_OK)
            abort();
        if (element != again && !isnan(number_as_double(number_load(input->dtype, &element))))
            abort();
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 3)
        return 0;
    struct input_options options = {
        .path = (const char *[]){"a.fvecs", "a.bvecs", "a.fbin", "a.i8bin",
                                 NULL}[data[2] >= 240 ? data[2] & 3 : 4],
        .dtypes = INPUT_ANY_DTYPE,
        .raw = data[1] == 0xff,
        .table = {.dtype = (enum dtype)(((data[0] & 7) + (data[2] & 8)) % DTYPES),
                  .comments = (enum table_choice)(data[2] % 3),
                  .quotes = (enum table_choice)(data[2] / 3 % 3),
                  .dtype_chosen = data[0] & 8,
                  .decimal_comma = data[0] & 16,
                  .empty = data[0] & 32 ? "nan" : NULL,
                  .skip_lines = data[0] >> 6,
                  .first_column = data[1] >= 216 ? 2 : 0,
                  .last_column = data[1] >= 216 ? 3 : 0,
                  .column_name = data[2] >= 224 && data[2] < 232 ? "id" : NULL,
                  .exact = data[2] >= 228 && data[2] < 240,
                  .header = (enum table_choice)(data[1] % 3),
                  .index = data[1] >= 216 ? TABLE_DETECT : (enum table_choice)(data[1] / 3 % 3),
                  .separator = "\0\0\0,; \t|"[data[1] / 9 % 8]},
    };
    struct spool file;
    struct input input;
    struct error error;
    if (spool_create(&file, &error) || spool_write(&file, 0, data + 3, size - 3, &error))
        abort();
    if (input_open(&input, file, &options, &error) == 0)
        check_elements(&input);
    else if (!strlen(error.text))
        abort();
    input_close(&input);
    return 0;
}
