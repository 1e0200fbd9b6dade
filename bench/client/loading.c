/* Loading users' ops, and recovering from one that faults. One thread. */
#include <math.h>
#include <stdio.h>

#include "bench/client/client.h"

#define SOURCE_MAX_BYTES (256 << 10)
#define LOADS 3
#define FAULTS 2

static double load(const char *name, const char *source)
{
    double start_us = measure_now_us();
    CHECK(gpucomm_call(client, "op.load",
                       GPUCOMM_ITEMS(gpucomm_text("name", name), gpucomm_text("source", source)), NULL));
    return measure_now_us() - start_us;
}

/* Words: name, file. */
void run_load(const struct command *command)
{
    static char source[SOURCE_MAX_BYTES];
    const char *path = command_word(command, 1);
    FILE *file = fopen(path, "re");
    if (!file)
        measure_fail("cannot open %s", path);
    source[fread(source, 1, sizeof source - 1, file)] = '\0';
    if (!feof(file))
        measure_fail("cannot read the whole of %s", path);
    fclose(file);
    measure_report_value("time", load(command_word(command, 0), source));
}

/* Loads, checks and unloads an op that adds `addend`. Each addend is new code to every cache. */
static double load_adder(int addend)
{
    char source[512];
    snprintf(source, sizeof source,
             "//: summary adds a constant\n"
             "//: in x f32 [*n] each\n"
             "//: out y f32 [*n] each\n"
             "//: step apply over n by 16384\n"
             "OP_STEP(apply)\n"
             "{\n"
             "    OP_EACH(i, tile->begin, tile->end)\n"
             "        op->y[i] = op->x[i] + %d;\n"
             "}\n",
             addend);
    double time_us = load("adder", source);

    const float *input = data_small((size_t)addend);
    gpucomm_array x = {GPUCOMM_F32, 1, {SMALL_COUNT}, input};
    const gpucomm_value *outputs;
    CHECK(gpucomm_run(client, "adder", GPUCOMM_ITEMS(gpucomm_inline("x", &x)), &outputs));
    const float *y = client_output(outputs, "y", GPUCOMM_F32, SMALL_COUNT);
    for (int i = 0; i < SMALL_COUNT; i++)
        if (y[i] != input[i] + (float)addend)
            measure_fail("wrong result: the loaded op does not add %d", addend);
    CHECK(gpucomm_call(client, "op.unload", GPUCOMM_ITEMS(gpucomm_text("name", "adder")), NULL));
    return time_us;
}

/* The daemon's cache must be empty. Two other clients call throughout, over the socket and by lane. */
void run_loading(const struct command *command)
{
    struct crowd *crowd = crowd_open();
    crowd_add(crowd, &(struct work){.route = "socket", .op = "scale"});
    crowd_add(crowd, &(struct work){.route = "lane", .op = "scale"});
    for (int cached = 0; cached < 2; cached++) {
        watch_open(command->seconds);
        for (int addend = 1; addend <= LOADS; addend++)
            watch_add(load_adder(addend));
        measure_report(cached ? "cached" : "cold", watch_figure());
    }
    crowd_stop(crowd);
    measure_report_value("stall", fmax(crowd->members[0].longest_us, crowd->members[1].longest_us));
    crowd_close(crowd);
}

/* From sending a job that faults to a right answer on a new connection. */
void run_recovery(const struct command *command)
{
    static const char source[] = "//: summary loads from where there is no memory\n"
                                 "//: out y f32 [1]\n"
                                 "//: param address u64 = 64\n"
                                 "//: step apply over 1 by 1\n"
                                 "OP_STEP(apply)\n"
                                 "{\n"
                                 "    op->y[0] = *(volatile float *)op->address;\n"
                                 "}\n";
    double times_us[FAULTS];
    for (int fault = 0; fault < FAULTS; fault++) {
        load("stray", source);
        double start_us = measure_now_us();
        int code = gpucomm_run(client, "stray", NULL, 0, NULL);
        if (code != GPUCOMM_DEVICE_FAULT)
            measure_fail("wrong result: a job that faults gave %s", gpucomm_code_name(code));
        gpucomm_close(client);
        client = client_open();
        struct caller caller;
        caller_open(&caller, &(struct work){.route = "socket", .op = "scale"});
        caller_call(&caller);
        times_us[fault] = measure_now_us() - start_us;
    }
    watch_open(command->seconds);
    for (int fault = 0; fault < FAULTS; fault++)
        watch_add(times_us[fault]);
    measure_report("time", watch_figure());
}
