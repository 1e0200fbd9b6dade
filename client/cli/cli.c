/* Connects, calls methods and reports their failures. Main thread. */
#include "client/cli/cli.h"

#include <errno.h>
#include <pwd.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/json.h"
#include "client/cli/meter.h"
#include "client/cli/options.h"
#include "client/cli/terminal.h"

#define QUICK_MS 50 /* a call that is answered by now never costs the meter's thread */

static gpucomm_options settings = GPUCOMM_OPTIONS;
static gpucomm *connection;

enum cli_status cli_check(int code)
{
    if (code == GPUCOMM_OK)
        return CLI_OK;
    meter_stop();
    if (!cli_signal) {
        fflush(stdout);
        fputs("gpucomm: ", stderr);
        if (code == GPUCOMM_COMPILE)
            terminal_put_lines(stderr, gpucomm_error());
        else
            terminal_put(stderr, gpucomm_error());
        fputc('\n', stderr);
    }
    if (code == GPUCOMM_BUSY && option_allowed(OPTION_LIVE) && !option_given(OPTION_LIVE) &&
        !option_given(OPTION_REPLACE))
        cli_note("to do it between two rounds, give --live");
    if (code == GPUCOMM_EXISTS && option_allowed(OPTION_REPLACE) && !option_given(OPTION_REPLACE))
        cli_note("to take its place, give --replace");
    if (code == GPUCOMM_UNREACHABLE || code == GPUCOMM_DISCONNECTED || code == GPUCOMM_PROTOCOL)
        return CLI_UNREACHABLE;
    return code == GPUCOMM_TIMEOUT ? CLI_TIMED_OUT : CLI_REFUSED;
}

bool cli_is_in_doubt(int code)
{
    return code == GPUCOMM_DISCONNECTED || code == GPUCOMM_TIMEOUT || code == GPUCOMM_INTERRUPTED ||
           code == GPUCOMM_PROTOCOL || code == GPUCOMM_DEVICE_FAULT;
}

enum cli_status cli_check_name(const char *name)
{
    return *name == '#'
               ? cli_fail(CLI_REFUSED, "BAD_ARGUMENT: '%s' is no name: one starts with a letter or _", name)
               : CLI_OK;
}

bool cli_is_named(const gpucomm_value *entry, const char *name)
{
    const char *slash = strchr(name, '/'), *listed = cli_text(entry, "name"),
               *owner = cli_text(entry, "owner");
    if (!slash || !*owner || strcmp(basename(listed), slash + 1) != 0)
        return strcmp(listed, name) == 0;
    struct phrase given = phrase_format("%.*s", (int)(slash - name), name);
    uint64_t uid;
    if (strcmp(given.text, owner) == 0)
        return true;
    const struct passwd *user = options_parse_count(given.text, &uid) ? getpwuid((uid_t)uid) : NULL;
    return user && strcmp(user->pw_name, owner) == 0;
}

void cli_init(const char *socket, int timeout_ms)
{
    meter_init(socket);
    settings.socket = socket;
    settings.timeout_ms = timeout_ms;
    settings.interrupt = &cli_signal;
}

void cli_fini(void)
{
    meter_stop();
    gpucomm_close(connection);
    connection = NULL;
}

static void on_slow_connect(int number)
{
    static const char text[] = "gpucomm: waiting for the daemon to answer\n";
    int saved = errno;
    if (write(STDERR_FILENO, text, sizeof text - 1) < 0)
        errno = saved;
    (void)number;
}

/* A daemon that is starting or recovering lets connections wait. An alarm costs far less than the meter. */
static int connect_once(void)
{
    if (connection)
        return GPUCOMM_OK;
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_slow_connect, .sa_flags = SA_RESTART}, NULL);
    alarm(1);
    int code = gpucomm_open(&settings, &connection);
    alarm(0);
    return code;
}

enum cli_status cli_connect(gpucomm **client)
{
    int code = connect_once();
    *client = connection;
    return cli_check(code);
}

int cli_try(const char *method, const gpucomm_value *params, size_t count, const gpucomm_value **result)
{
    gpucomm_reply reply;
    uint64_t id;
    int code = connect_once();
    if (code || (code = gpucomm_send(connection, method, params, count, &id)))
        return code;
    code = gpucomm_await(connection, id, settings.timeout_ms ? 0 : QUICK_MS, &reply);
    if (code == GPUCOMM_TIMEOUT) {
        meter_start_call(method, &(gpucomm_value){.type = GPUCOMM_MAP, .count = count, .as.items = params});
        code = gpucomm_await(connection, id, settings.timeout_ms ? settings.timeout_ms : GPUCOMM_FOREVER,
                             &reply);
        meter_stop();
    }
    if (code)
        return code;
    if (result)
        *result = reply.result;
    return reply.code;
}

enum cli_status cli_call(const char *method, const gpucomm_value *params, size_t count,
                         const gpucomm_value **result)
{
    return cli_check(cli_try(method, params, count, result));
}

enum cli_status cli_show(const char *method, const gpucomm_value *params, size_t count,
                         const gpucomm_value **result)
{
    const gpucomm_value *value = NULL;
    enum cli_status status = cli_call(method, params, count, &value);
    if (!status && option_given(OPTION_JSON)) {
        json_print(value);
        value = NULL;
    }
    if (result)
        *result = value;
    return status;
}

enum cli_status cli_for_each(char **words, enum cli_status (*act)(const char *word))
{
    enum cli_status worst = CLI_OK;
    for (; *words && worst <= CLI_REFUSED && !cli_signal; words++) {
        enum cli_status status = act(*words);
        worst = status ? status : worst;
    }
    return worst;
}

int cli_buffers(gpucomm_value **list)
{
    *list = NULL;
    int code = connect_once();
    return code ? code : gpucomm_buffers(connection, list);
}

int cli_jobs(bool unfinished, gpucomm_value **list)
{
    *list = NULL;
    int code = connect_once();
    return code ? code : gpucomm_jobs(connection, unfinished, list);
}
