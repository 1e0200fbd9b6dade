/* libgpucomm inside a libuv loop: a timer starts a job at each tick, and nothing ever waits for one.
 *
 *     cc event_loop.c $(pkg-config --cflags --libs gpucomm libuv) -o event_loop */
#include <gpucomm.h>
#include <stdio.h>
#include <uv.h>

#define JOBS 5
#define TICK_MS 10

static gpucomm *client;
static uv_poll_t watcher;
static uv_timer_t timer;
static int sent, answered, status;

static void stop(int exit_status)
{
    status = exit_status;
    if (exit_status)
        fprintf(stderr, "%s\n", gpucomm_error());
    uv_close((uv_handle_t *)&watcher, NULL);
    uv_close((uv_handle_t *)&timer, NULL);
}

static void on_tick(uv_timer_t *handle)
{
    const float values[] = {1, 2, 3};
    gpucomm_array x = {.dtype = GPUCOMM_F32, .rank = 1, .shape = {3}, .data = values};
    gpucomm_value args[] = {gpucomm_inline("x", &x), gpucomm_int("a", sent + 1)};
    gpucomm_value params[] = {gpucomm_text("op", "scale"), gpucomm_map("args", args, 2)};
    int code = gpucomm_send(client, "run", params, 2, NULL);
    if (code == GPUCOMM_AGAIN)
        return; /* the queue is full: try at the next tick */
    if (code)
        stop(1);
    else if (++sent == JOBS)
        uv_timer_stop(handle);
}

static void on_readable(uv_poll_t *handle, int poll_status, int events)
{
    (void)handle, (void)poll_status, (void)events;
    gpucomm_reply reply;
    while (gpucomm_step(client, &reply) == GPUCOMM_OK) {
        gpucomm_array y;
        if (reply.code || !gpucomm_to_array(gpucomm_get(gpucomm_get(reply.result, "outputs"), "y"), &y)) {
            stop(1);
            return;
        }
        const float *values = y.data;
        printf("request %d: %g %g %g\n", (int)reply.id, values[0], values[1], values[2]);
        if (++answered == JOBS)
            stop(0);
    }
}

int main(void)
{
    uv_loop_t *loop = uv_default_loop();
    int descriptor;
    if (gpucomm_open(NULL, &client) || gpucomm_descriptor(client, &descriptor)) {
        fprintf(stderr, "%s\n", gpucomm_error());
        gpucomm_close(client);
        return 1;
    }
    uv_poll_init(loop, &watcher, descriptor);
    uv_poll_start(&watcher, UV_READABLE, on_readable);
    uv_timer_init(loop, &timer);
    uv_timer_start(&timer, on_tick, 0, TICK_MS);
    uv_run(loop, UV_RUN_DEFAULT);
    uv_loop_close(loop);
    gpucomm_close(client);
    return status;
}
