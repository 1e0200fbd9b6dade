/* From a fault to the exec. `recover` never returns to the loop, calls no back end, waits for no other
 * thread, and frees nothing that the worker or an offload may use: they may all be stuck, or still running.
 * Loop thread. */
#include "daemon/app/recovery.h"

#include <bsd/string.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/app/record.h"
#include "daemon/app/service.h"
#include "daemon/app/stop.h"
#include "daemon/base/log.h"
#include "daemon/rpc/request.h"
#include "daemon/sched/lane.h"
#include "daemon/store/kept.h"
#include "daemon/store/op_load.h"

/* For clients to take their last replies. */
#define FLUSH_MS 200
/* The process's name, which an exec of /proc/self/exe would make "exe". */
#define NAME_VARIABLE "GPUCOMMD_KEPT_NAME"

static char **arguments;
static struct error fault;

void recovery_init(char **argv)
{
    const char *name = getenv(NAME_VARIABLE);
    arguments = argv;
    if (!name)
        return;
    prctl(PR_SET_NAME, name);
    unsetenv(NAME_VARIABLE);
}

/* Only as far as reports show it. */
static void fail_job(struct job *job)
{
    job_peek(job);
    job->state = JOB_ENDED; /* from any state, since it is never driven again */
    job->ended_ns = loop_now_ns;
    job->fate = JOB_FAILED;
    job->error_code = fault.code;
    job->error_text = fault.text;
    job->task.use_count = 0;
    if (job->lane)
        lane_tell_closed(job->lane, fault.code, fault.text);
    job_answer_waits(job);
    log_write(LOG_INFO,
              &(struct log_subject){.job = job->id,
                                    .op = job->op->name,
                                    .user = job->task.user->name,
                                    .code = error_name(fault.code)},
              "job %" PRIu64 " failed in the fault", job->id);
}

/* Refuses the requests that have arrived, and sends what the socket takes. True once nothing is left. */
static bool see_off(struct conn *conn)
{
    int unread_bytes = 0;
    if (conn->gone)
        return true;
    conn->throttled = false;
    if (!conn->input_ended && input_resume(conn) && ioctl(conn->fd, FIONREAD, &unread_bytes) == 0 &&
        unread_bytes)
        input_read(conn);
    output_flush(conn);
    if (unread_bytes || !STAILQ_EMPTY(&conn->output))
        return false;
    shutdown(conn->fd, SHUT_RDWR);
    conn->gone = true;
    return true;
}

static void see_all_off(void)
{
    uint64_t deadline_ns = uv_hrtime() + FLUSH_MS * MS_NS;
    turn_lift();
    /* From here on a client's send fails, so it knows that its request never arrived. */
    for (struct conn *conn = conn_first(); conn; conn = TAILQ_NEXT(conn, link))
        shutdown(conn->fd, SHUT_RD);
    for (;;) {
        bool through = true;
        for (struct conn *conn = conn_first(); conn; conn = TAILQ_NEXT(conn, link))
            through &= see_off(conn);
        if (through || uv_hrtime() > deadline_ns)
            return;
        uv_sleep(1);
    }
}

static int report_unsaved(void)
{
    int status = kept_save_all_failed() ? EXIT_FAILURE : EXIT_SUCCESS;
    BUFFER_EACH (buffer) {
        if (!kept_is_unsaved(buffer))
            continue;
        log_write(LOG_ERR,
                  &(struct log_subject){.user = buffer->name.owner->name, .buffer = buffer->name.text},
                  "buffer '%s' is not saved, because of the fault (user %s)", buffer->name.text,
                  buffer->name.owner->name);
        status = EXIT_FAILURE;
    }
    return status;
}

/* The executable is this very one even if it has been upgraded, so it understands what is kept for it. */
static int restart(void)
{
    char name[16] = "";
    service_recovering();
    /* The driver lets go of the card only when all its descriptors are closed, however it opened them. */
    close_range(STDERR_FILENO + 1, ~0u, CLOSE_RANGE_CLOEXEC);
    record_keep_for_exec();
    service_keep_for_exec();
    prctl(PR_GET_NAME, name);
    setenv(NAME_VARIABLE, name, 1);
    execv("/proc/self/exe", arguments);
    log_write(LOG_ERR, NULL, "cannot execute the daemon anew: %s", strerror(errno));
    return EXIT_FAILURE;
}

static void recover(struct later *later)
{
    (void)later;
    loop_now_ns = uv_hrtime();
    loop_spend_freely();
    for (struct job *job = job_first(); job; job = TAILQ_NEXT(job, link))
        if (job_has_ended(job))
            job_answer_waits(job);
        else
            fail_job(job);
    compile_stop_all();
    request_fail_all(&fault);
    see_all_off();
    int status = stop_has_begun() ? report_unsaved() : restart();
    service_close();
    _exit(status);
}

/* The names come last, so that a long list cuts off nothing else. */
static void name_suspects(const struct blame *blame)
{
    const char *joint = "; the ops at work were ";
    for (int i = 0; i < blame->count; i++) {
        const struct op *op = registry_by_id(blame->ops[i]);
        if (!op)
            continue;
        strlcat(fault.text, joint, sizeof fault.text);
        strlcat(fault.text, op->name, sizeof fault.text);
        joint = ", ";
    }
}

void recovery_begin(const char *cause, const struct blame *blame)
{
    static struct later recovering = {.run = recover};
    int op = blame->count == 1 ? blame->ops[0] : -1;
    const struct op *culprit = registry_by_id(op);
    const char *sequel =
        stop_has_begun() ? "the daemon is stopping" : "the daemon restarts with its kept buffers";
    if (culprit)
        error_set(&fault, ERROR_DEVICE_FAULT, "op %s faulted: %s; %s", culprit->name, cause, sequel);
    else
        error_set(&fault, ERROR_DEVICE_FAULT, "%s; %s", cause, sequel);
    if (blame->count > 1)
        name_suspects(blame);
    log_write(LOG_ERR,
              &(struct log_subject){.op = culprit ? culprit->name : NULL, .code = error_name(fault.code)},
              "%s", fault.text);
    stats.counters.faults++;
    dispatch_refuse_all(&fault);
    op_record_fault(op);
    later_schedule(&recovering);
    loop_interrupt();
}
