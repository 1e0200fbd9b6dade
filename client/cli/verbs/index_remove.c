/* index remove. All input is checked before the first part is sent. Main thread. */
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "client/cli/index/integers.h"
#include "client/cli/index/sources.h"
#include "client/cli/json.h"
#include "client/cli/meter.h"
#include "client/cli/terminal.h"
#include "client/cli/verbs/verbs.h"

#define REMOVE_PART_IDS (MATRIX_PART_BYTES / sizeof(int64_t))
#define REMOVE_MAX_IDS (UINT64_C(1) << 32) /* in one range or file */

static enum cli_status read_removal(struct integers *lists, char **words, uint64_t *total)
{
    enum cli_status status = CLI_OK;
    unsigned uses = 0;
    for (struct integers *ids = lists; *words && !status; words++, ids++) {
        status = integers_read(ids, "ids", *words, NULL);
        sources_close();
        if (status || (status = integers_check_count(ids, "ids", REMOVE_MAX_IDS)))
            break;
        for (uint64_t i = 0; i < (ids->values ? ids->count : 1) && !status; i++) {
            int64_t id = ids->values ? ids->values[i] : ids->first;
            if (id < 0)
                status = cli_fail(CLI_USAGE, "%s: id %" PRId64 " is negative", *words, id);
        }
        *total += ids->count;
        uses |= ids->uses;
    }
    return status ? status : options_check_uses(uses);
}

/* The lists are joined, so that whatever fits a part is removed in one step. */
static enum cli_status send_removal(const char *name, const struct integers *list, uint64_t total,
                                    int64_t *part, uint64_t *removed)
{
    uint64_t at = 0, taken = 0; /* of all the lists, and of this one */
    gpucomm *client;
    enum cli_status status = cli_connect(&client);
    if (status)
        return status;
    meter_start_rows("index remove", name, total * sizeof *part);
    do {
        uint64_t count = MIN(total - at, REMOVE_PART_IDS), found;
        for (uint64_t filled = 0, run; filled < count; filled += run, taken += run) {
            for (; taken == list->count; taken = 0)
                list++;
            run = MIN(count - filled, list->count - taken);
            integers_copy(list, taken, run, part + filled, 1);
        }
        int code = gpucomm_index_remove(client, name, part, count, &found);
        status = cli_check(code);
        if (status && at)
            cli_account("removed %s, by the first %" PRIu64 " of %" PRIu64 " ids", phrase_rows(*removed).text,
                        at, total);
        if (cli_is_in_doubt(code))
            cli_account("the rows of the %s %" PRIu64 " ids may have been removed, all or none",
                        at ? "next" : "first", count);
        *removed += found;
        at += count;
        meter_set(at * sizeof *part);
    } while (at < total && !status);
    meter_stop();
    return status;
}

enum cli_status verb_index_remove(char **words)
{
    size_t count = 1;
    uint64_t total = 0, removed = 0;
    while (words[count + 1])
        count++;
    struct integers *lists = calloc(count, sizeof *lists);
    int64_t *part = malloc(MATRIX_PART_BYTES);
    enum cli_status status = CLI_REFUSED;
    if (!lists || !part)
        cli_note("out of memory");
    else if (!(status = read_removal(lists, words + 1, &total)))
        status = send_removal(words[0], lists, total, part, &removed);
    gpucomm_value result = gpucomm_uint("removed", removed);
    if (!status && option_given(OPTION_JSON))
        json_print(&(gpucomm_value){.type = GPUCOMM_MAP, .count = 1, .as.items = &result});
    else if (!status)
        printf("removed %s\n", phrase_rows(removed).text);
    for (size_t i = 0; lists && i < count; i++)
        integers_free(&lists[i]);
    free(lists);
    free(part);
    return status;
}
