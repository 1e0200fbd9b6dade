/* Draws arrays with characters. Main thread. */
#include "client/cli/plot.h"

#include <inttypes.h>
#include <langinfo.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/terminal.h"

#define MAX_COLUMNS 120
#define CURVE_ROWS 12
#define SHADED_ROWS 32
#define LABEL_COLUMNS 10
#define EIGHTHS 8

/* The finite elements that fall in one character cell. */
struct bucket {
    double lowest, highest, mean;
    uint64_t count;
};

struct plot {
    enum dtype dtype;
    uint64_t rows, columns; /* of the array; a vector has one row */
    uint64_t next, not_finite;
    int width, height;     /* in characters */
    uint64_t across, down; /* buckets: no more than there are characters, or elements */
    struct bucket all, buckets[];
};

static uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

struct plot *plot_create(enum dtype dtype, const struct shape *shape)
{
    struct terminal_size size = terminal_size(stdout);
    uint64_t count = 0, columns = shape->rank ? shape->dims[shape->rank - 1] : 1;
    shape_count(shape, &count);
    if (columns <= 1 || !count)
        columns = count;
    uint64_t rows = count ? count / columns : 1;
    int width =
        (int)smaller(MAX_COLUMNS, size.columns > 2 * LABEL_COLUMNS ? size.columns - LABEL_COLUMNS - 3 : 8);
    int height =
        (int)smaller(rows > 1 ? smaller(rows, SHADED_ROWS) : CURVE_ROWS, size.rows > 6 ? size.rows - 5 : 2);
    uint64_t across = smaller(columns, width), down = smaller(rows, height);
    struct plot *plot = calloc(1, sizeof *plot + across * down * sizeof plot->buckets[0]);
    if (plot)
        *plot = (struct plot){dtype,       rows, columns, .width = width, .height = height, .across = across,
                              .down = down};
    return plot;
}

static void bucket_add(struct bucket *bucket, double value)
{
    bucket->lowest = bucket->count && bucket->lowest < value ? bucket->lowest : value;
    bucket->highest = bucket->count && bucket->highest > value ? bucket->highest : value;
    double weight = 1 / (double)++bucket->count;
    bucket->mean += value * weight - bucket->mean * weight;
}

void plot_add(struct plot *plot, const void *elements, size_t count)
{
    for (size_t i = 0, size = dtype_size(plot->dtype); i < count; i++, plot->next++) {
        double value = number_as_double(number_load(plot->dtype, (const char *)elements + i * size));
        if (!isfinite(value)) {
            plot->not_finite++;
            continue;
        }
        uint64_t row = plot->next / plot->columns * plot->down / plot->rows;
        uint64_t column = plot->next % plot->columns * plot->across / plot->columns;
        bucket_add(&plot->buckets[row * plot->across + column], value);
        bucket_add(&plot->all, value);
    }
}

static bool can_draw_blocks(void)
{
    locale_t user = newlocale(LC_CTYPE_MASK, "", NULL);
    bool utf8 = user && strcmp(nl_langinfo_l(CODESET, user), "UTF-8") == 0;
    if (user)
        freelocale(user);
    return utf8;
}

/* From 0 at the lowest element to 1 at the highest. Halves cannot overflow. */
static double position(const struct plot *plot, double value)
{
    double span = plot->all.highest / 2 - plot->all.lowest / 2;
    return span > 0 ? fmin(1, fmax(0, (value / 2 - plot->all.lowest / 2) / span)) : 0;
}

static const struct bucket *bucket_at(const struct plot *plot, int row, int column)
{
    return &plot->buckets[(uint64_t)row * plot->across +
                          (uint64_t)column * plot->across / (uint64_t)plot->width];
}

/* A column is filled up to its bucket's lowest element, and dotted from there to its highest. */
static void draw_curve(const struct plot *plot)
{
    static const char *const blocks[] = {" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█", "▒"};
    static const char *const letters[] = {" ", "_", "_", ".", ".", "o", "o", "#", "#", ":"};
    const char *const *marks = can_draw_blocks() ? blocks : letters;
    double steps = plot->height * EIGHTHS - 1;
    for (int row = plot->height - 1; row >= 0; row--) {
        if (row == 0 || (row == plot->height - 1 && plot->all.highest > plot->all.lowest))
            printf("%*.4g |", LABEL_COLUMNS, row ? plot->all.highest : plot->all.lowest);
        else
            printf("%*s |", LABEL_COLUMNS, "");
        for (int column = 0; column < plot->width; column++) {
            const struct bucket *bucket = bucket_at(plot, 0, column);
            long low = 1 + lround(position(plot, bucket->lowest) * steps) - row * EIGHTHS;
            long high = 1 + lround(position(plot, bucket->highest) * steps) - row * EIGHTHS;
            long mark = !bucket->count || high <= 0         ? 0
                        : low <= 0 && high - low >= EIGHTHS ? EIGHTHS + 1
                                                            : (long)smaller((uint64_t)high, EIGHTHS);
            fputs(marks[mark], stdout);
        }
        putchar('\n');
    }
}

static void draw_shades(const struct plot *plot, const char *shades)
{
    for (int row = 0; row < plot->height; row++) {
        if (row == 0 || row == plot->height - 1)
            printf("%*" PRIu64 " |", LABEL_COLUMNS, row ? plot->rows - 1 : 0);
        else
            printf("%*s |", LABEL_COLUMNS, "");
        for (int column = 0; column < plot->width; column++) {
            const struct bucket *bucket = bucket_at(plot, row, column);
            putchar(bucket->count
                        ? shades[lround(position(plot, bucket->mean) * (double)(strlen(shades) - 1))]
                        : '?');
        }
        putchar('\n');
    }
}

int plot_draw(const struct plot *plot)
{
    static const char shades[] = " .:-=+*#%@";
    if (!plot->all.count) {
        puts("(no finite elements)");
        return 1;
    }
    if (plot->rows > 1)
        draw_shades(plot, shades);
    else
        draw_curve(plot);
    printf("%*s  0%*" PRIu64 "\n", LABEL_COLUMNS, "", plot->width - 1, plot->columns - 1);
    printf("%*s  min %.6g, mean %.6g, max %.6g", LABEL_COLUMNS, "", plot->all.lowest, plot->all.mean,
           plot->all.highest);
    if (plot->rows > 1)
        printf(", shaded \"%s\"", shades);
    if (plot->not_finite)
        printf("; %" PRIu64 " not finite", plot->not_finite);
    putchar('\n');
    return plot->height + 2;
}
