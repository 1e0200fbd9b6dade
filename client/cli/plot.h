/* Draws an array in the terminal from one pass over its elements: a vector as a curve, a matrix in shades.
 * Main thread. */
#ifndef CLIENT_CLI_PLOT_H
#define CLIENT_CLI_PLOT_H

#include "proto/dtype.h"

struct plot;

/* NULL without memory. Release it with free(). */
struct plot *plot_create(enum dtype dtype, const struct shape *shape);
void plot_add(struct plot *plot, const void *elements, size_t count);
/* Prints it on standard output and returns the number of lines. */
int plot_draw(const struct plot *plot);

#endif
