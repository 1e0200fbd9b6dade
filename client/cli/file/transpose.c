/* Transposes a file box by box. A box is long in the first dimensions and in the last, so it is both read and
 * written in long runs, whatever the shape. Main thread. */
#include "client/cli/file/transpose.h"

#include <stdlib.h>
#include <string.h>

#include "client/cli/meter.h"

#define RUN_ELEMENTS 512 /* a box has less than (2 * RUN_ELEMENTS)^2 elements */

/* An array's box, with dimensions listed from the one that varies fastest. */
struct view {
    int rank;
    uint64_t dims[WIRE_MAX_RANK], origin[WIRE_MAX_RANK], size[WIRE_MAX_RANK];
};

static struct view reversed(const struct view *view)
{
    struct view other = {.rank = view->rank};
    for (int i = 0, j = view->rank - 1; j >= 0; i++, j--) {
        other.dims[i] = view->dims[j];
        other.origin[i] = view->origin[j];
        other.size[i] = view->size[j];
    }
    return other;
}

static struct view lengthened(struct view view)
{
    uint64_t run = 1;
    for (int i = 0; i < view.rank; i++) {
        uint64_t size = 1;
        while (run * size < RUN_ELEMENTS && size < view.dims[i])
            size++;
        view.size[i] = size > view.size[i] ? size : view.size[i];
        run *= size;
    }
    return view;
}

static uint64_t box_elements(const struct view *view)
{
    uint64_t count = 1;
    for (int i = 0; i < view->rank; i++)
        count *= view->size[i];
    return count;
}

/* How many of the box's elements lie side by side in the file. */
static uint64_t run_elements(const struct view *view)
{
    uint64_t count = 1;
    for (int i = 0; i < view->rank && (i == 0 || view->size[i - 1] == view->dims[i - 1]); i++)
        count *= view->size[i];
    return count;
}

/* Where the box's element `index` lies in the file. */
static uint64_t file_index(const struct view *view, uint64_t index)
{
    uint64_t place = 0, stride = 1;
    for (int i = 0; i < view->rank; i++) {
        place += (view->origin[i] + index % view->size[i]) * stride;
        index /= view->size[i];
        stride *= view->dims[i];
    }
    return place;
}

static void reorder(const struct view *view, const char *from, char *to, size_t element_bytes)
{
    uint64_t stride[WIRE_MAX_RANK] = {0}, position[WIRE_MAX_RANK] = {0}, count = 1, source = 0;
    for (int i = 0; i < view->rank; i++) {
        stride[i] = count;
        count *= view->size[i];
    }
    for (uint64_t target = 0; target < count; target++) {
        memcpy(to + target * element_bytes, from + source * element_bytes, element_bytes);
        for (int i = view->rank - 1; i >= 0; i--) {
            source += stride[i];
            if (++position[i] < view->size[i])
                break;
            source -= stride[i] * view->size[i];
            position[i] = 0;
        }
    }
}

static int move_box(const struct view *box, const struct spool *from, const struct npy_header *header,
                    struct spool *to, char *memory, struct error *error)
{
    size_t bytes = header->element_bytes;
    uint64_t count = box_elements(box), run = run_elements(box);
    for (uint64_t i = 0; i < count; i += run) {
        if (spool_read(from, header->data_offset + file_index(box, i) * bytes, memory + i * bytes,
                       run * bytes, error))
            return -1;
    }
    char *reordered = memory + count * bytes;
    reorder(box, memory, reordered, bytes);
    struct view turned = reversed(box);
    run = run_elements(&turned);
    for (uint64_t i = 0; i < count; i += run) {
        if (spool_write(to, file_index(&turned, i) * bytes, reordered + i * bytes, run * bytes, error))
            return -1;
    }
    return 0;
}

int transpose_file(const struct spool *from, const struct npy_header *header, struct spool *to,
                   struct error *error)
{
    struct view whole = {.rank = header->shape.rank};
    memcpy(whole.dims, header->shape.dims, sizeof whole.dims);
    whole = lengthened(whole);
    whole = lengthened(reversed(&whole));
    whole = reversed(&whole);
    char *memory = malloc(2 * box_elements(&whole) * header->element_bytes);
    if (!memory)
        return error_set(error, ERROR_NO_MEMORY, "out of memory");

    int result = 0;
    for (uint64_t done = 0; done < header->count && result == 0;) {
        struct view box = whole;
        for (int i = 0; i < box.rank; i++) {
            if (box.size[i] > box.dims[i] - box.origin[i])
                box.size[i] = box.dims[i] - box.origin[i];
        }
        result = move_box(&box, from, header, to, memory, error);
        done += box_elements(&box);
        meter_set(done * header->element_bytes);
        for (int i = whole.rank - 1; i >= 0 && (whole.origin[i] += whole.size[i]) >= whole.dims[i]; i--)
            whole.origin[i] = 0;
    }
    free(memory);
    return result;
}
