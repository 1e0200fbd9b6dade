/* Chooses ids that no row has. Main thread. */
#include "client/cli/index/numbering.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/cli.h"
#include "client/cli/terminal.h"

#define RETRY_MS 20
#define PATIENCE_S 1
#define IDS_AT_ONCE (1u << 20)

/* The lock is a temp buffer: only an index's owner writes it, and however a command ends, its lock goes. */
static enum cli_status lock(const char *index)
{
    struct phrase name = phrase_format("_numbering.%.50s", basename(index));
    double started_s = cli_now_s(), timeout_s = (double)option_number(OPTION_TIMEOUT, 0) / 1e3;
    for (bool said = false;;) {
        int code = cli_try("buffer.create",
                           GPUCOMM_ITEMS(gpucomm_text("name", name.text), gpucomm_text("dtype", "u8"),
                                         gpucomm_list("shape", NULL, 0), gpucomm_bool("temp", true)),
                           NULL);
        double waited_s = cli_now_s() - started_s;
        if (code != GPUCOMM_EXISTS)
            return cli_check(code);
        if ((timeout_s && waited_s > timeout_s) || !cli_sleep(RETRY_MS))
            return cli_fail(CLI_TIMED_OUT, "TIMEOUT: another command is numbering rows of %s", index);
        if (!said && (said = waited_s > PATIENCE_S))
            cli_note("waiting for another command that numbers rows of %s, and holds the buffer %s", index,
                     name.text);
    }
}

/* A search among the ids finds one that is taken, and unlike a read it brings back no vector for each. */
static enum cli_status check_free(const struct form *form, const struct integers *ids, const float *zeros,
                                  int64_t *part)
{
    gpucomm *client;
    enum cli_status status = cli_connect(&client);
    for (uint64_t at = 0; !status && at < ids->count; at += IDS_AT_ONCE) {
        gpucomm_array among = {
            GPUCOMM_I64, 1, {ids->count - at < IDS_AT_ONCE ? ids->count - at : IDS_AT_ONCE}, part};
        int64_t taken = -1;
        integers_copy(ids, at, among.shape[0], part, 1);
        status = cli_check(gpucomm_index_search(client, form->name,
                                                &(gpucomm_array){GPUCOMM_F32, 1, {form->dims}, zeros}, 1,
                                                &(gpucomm_filter){.among = &among}, &taken, NULL));
        if (taken >= 0)
            status = cli_fail(CLI_REFUSED,
                              "EXISTS: the new rows would be numbered from %" PRId64
                              ", but %s has a row with id %" PRId64 "; give --ids FIRST.. to start elsewhere",
                              ids->first, form->name, taken);
    }
    return status;
}

enum cli_status numbering_choose(struct integers *ids, const char *index, uint64_t count)
{
    struct form form;
    enum cli_status status = lock(index);
    /* The list's count lags while an index loads or changes. A read is answered behind both. */
    if (status ||
        (status = cli_call("index.read",
                           GPUCOMM_ITEMS(gpucomm_text("name", index),
                                         gpucomm_list("ids", GPUCOMM_ITEMS(gpucomm_int(NULL, 0)))),
                           NULL)) ||
        (status = form_fetch(&form, index)))
        return status;
    *ids = (struct integers){.count = count, .first = (int64_t)form.rows, .step = 1};
    if (!form.rows)
        return CLI_OK;
    float *zeros = calloc(form.dims, sizeof *zeros);
    int64_t *part = malloc(IDS_AT_ONCE * sizeof *part);
    status = zeros && part ? check_free(&form, ids, zeros, part) : cli_fail(CLI_REFUSED, "out of memory");
    free(zeros);
    free(part);
    return status;
}
