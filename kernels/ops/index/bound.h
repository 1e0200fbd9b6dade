/* Makes the codes of rows and queries, and the terms that bound a score from above.
 *
 * With c the centre, and both vectors of length 1 for cosine, write a row as x = c + y. Then every metric is
 *     score = base + a * bias + p.y
 *     dot, cosine   base = q.c        a = q.c / c.c   bias = c.y    p = q - a c
 *     l2, negated   base = -|q - c|^2 a = 1           bias = -y.y   p = 2 (q - c)
 * Round both to int8 codes: y = scale Y + r, and p = unit (P + e). Then p.y = unit (scale P.Y + P.r + e.y),
 * and by Cauchy-Schwarz score <= base + unit * (scale P.Y + a / unit * bias + |P| |r| + |e| |y|). The scan
 * works out that bracket in f32, with P.Y exact. Its roundings come to under 2^-21 of the terms' sizes, and
 * each term is raised by BOUND_PAD of what it could be. All else is in f64, which `slack` allows for. */

#define BOUND_PAD 0x1p-20
/* Between these, no term overflows or is lost in f32. A row that is longer is wild: it always passes. */
#define BOUND_LEAST 0x1p-60
#define BOUND_MOST 0x1p30
#define BOUND_WILD 0x1p110F
/* Above any tame bound, and below any wild one. */
#define BOUND_LIMIT 0x1p105
#define BOUND_NONE (-0x1p120F)
/* A bound gives up these bits to name its row. */
#define BOUND_ROW_BITS (INDEX_BLOCK_ROWS - 1)

OP_FUNCTION double bound_stretch(const struct index_store *store, double square)
{
    return store->metric == INDEX_COSINE && square > 0 ? 1 / sqrt(square) : 1;
}

/* A squad's. */
OP_FUNCTION void bound_code_row(const struct index_store *store, unsigned row)
{
    char *block = row_block(store, row);
    const char *x = row_vector(store, block, row);
    const float *centre = INDEX_AT(const float, store->centre);
    double square = 0, peak = 0, along = 0, lost = 0;
    LANE_EACH (i, store->metric == INDEX_COSINE ? store->dims : 0) {
        double value = vector_element(store->is_f16, x, i);
        square += value * value;
    }
    double stretch = bound_stretch(store, squad_sum(square));
    square = 0;
    LANE_EACH (i, store->dims) {
        double y = vector_element(store->is_f16, x, i) * stretch - centre[i];
        square += y * y;
        along += y * centre[i];
        peak = fabs(y) > peak ? fabs(y) : peak;
    }
    square = squad_sum(square);
    along = squad_sum(along);
    double norm = sqrt(square), scale = (float)fmin(fmax(squad_max(peak) / 127, BOUND_LEAST), BOUND_MOST);
    double inverse = norm > BOUND_MOST ? 0 : 1 / scale;
    LANE_EACH (i, store->pitch) {
        double y = i < store->dims ? vector_element(store->is_f16, x, i) * stretch - centre[i] : 0;
        int code = (int)(y * inverse + 128.5) - 128;
        *row_code(store, block, row, i) = (signed char)code;
        lost += (y - code * scale) * (y - code * scale);
    }
    lost = sqrt(squad_sum(lost));
    struct index_terms terms = {0, 0, BOUND_WILD, 0};
    if (inverse) {
        terms.scale = (float)scale;
        terms.bias = (float)(store->metric == INDEX_L2 ? (BOUND_PAD - 1) * square : along);
        terms.loss = (float)(lost + BOUND_PAD * (norm + lost) + BOUND_LEAST);
        terms.norm = (float)((1 + BOUND_PAD) * norm + BOUND_LEAST);
    }
    if (SQUAD_LANE == 0)
        *row_terms(store, block, row) = terms;
}

/* On a card the queries' codes lie as the tensor cores take them. */
OP_FUNCTION signed char *query_code(const struct index_scan *scan, unsigned number, unsigned i)
{
    unsigned j = OP_ON_CARD ? number % INDEX_WARP_QUERIES : 0;
    if (OP_ON_CARD)
        i = code_place(j, i) + i / 4 % 2 * 8 + j / 8 % 2 * 4 + i % 4;
    return INDEX_AT(signed char, scan->codes) + (number - j) * scan->store.pitch + i;
}

OP_FUNCTION double *query_values(const struct index_scan *scan, unsigned number)
{
    return INDEX_AT(double, scan->values) + number * INDEX_QUERY_VALUES(&scan->store);
}

OP_FUNCTION struct index_query *query_at(const struct index_scan *scan, unsigned number)
{
    return INDEX_AT(struct index_query, scan->queries) + number;
}

/* On a card a squad's lanes read neighbouring pairs of values, first the low ones of their fours. */
OP_FUNCTION unsigned value_place(unsigned i)
{
    return OP_ON_CARD ? i / 32 * 32 + i / 2 % 2 * 16 + i % 32 / 4 * 2 + i % 2 : i;
}

/* A team's. Reads the query once, since it may lie across the bus. */
OP_FUNCTION void bound_code_query(const struct index_scan *scan, struct op_tile *tile, unsigned number,
                                  const volatile float *given)
{
    const struct index_store *store = &scan->store;
    const float *centre = INDEX_AT(const float, store->centre);
    double *q = query_values(scan, number), square = 0, along = 0, centre_square = 0;
    bool is_l2 = store->metric == INDEX_L2;
    INDEX_EACH (i, INDEX_QUERY_VALUES(store)) {
        double value = i < store->dims ? given[i] : 0, c = i < store->dims ? centre[i] : 0;
        q[value_place(i)] = value;
        square += value * value;
        along += is_l2 ? (value - c) * (value - c) : value * c;
        centre_square += c * c;
    }
    square = op_sum(tile, square);
    along = op_sum(tile, along);
    centre_square = is_l2 ? 0 : op_sum(tile, centre_square);
    /* A query that is not finite gets no code, and a base that lets every row pass. */
    bool is_finite = square < OP_INFINITY;
    double stretch = bound_stretch(store, square), base = is_l2 ? -along : along * stretch, peak = 0;
    double a = is_l2 ? 1 : is_finite && centre_square > 0 ? base / centre_square : 0, twice = is_l2 ? 2 : 1;
    INDEX_EACH (i, is_finite ? store->pitch : 0)
        peak = fmax(peak, fabs(twice * (q[value_place(i)] * stretch - a * centre[i])));
    double unit = fmax(fmax(op_max(tile, peak) / 127, fabs(a) * 0x1p-40), 0x1p-300), inverse = 1 / unit;
    float kept = 0, lost = 0;
    INDEX_EACH (i, store->pitch) {
        double p = is_finite ? twice * (q[value_place(i)] * stretch - a * centre[i]) * inverse : 0;
        int code = (int)(p + 128.5) - 128;
        *query_code(scan, number, i) = (signed char)code;
        kept += (float)(code * code);
        lost += (float)((p - code) * (p - code));
    }
    kept = op_sum(tile, kept);
    lost = op_sum(tile, lost);
    if (op_thread())
        return;
    /* The two sums were in f32, over at most 2^14 elements. */
    const float raised = 1 + 0x1p-9F;
    struct index_query *query = query_at(scan, number);
    double centre_norm = sqrt(centre_square);
    query->terms.bias = (float)(a * inverse);
    query->terms.loss = raised * sqrtf(kept) + 1;
    query->terms.norm =
        raised * (sqrtf(lost) + (float)(BOUND_PAD * fabs(a * inverse) * centre_norm)) + 0x1p-10F;
    query->base = is_finite ? base : OP_INFINITY;
    query->unit = unit;
    query->slack = !is_finite ? 0 : 0x1p-36 * (is_l2 ? along : sqrt(square) * stretch * centre_norm);
    query->square = square;
    query->has_nan = square != square;
}

OP_FUNCTION float bound_of(struct index_terms query, struct index_terms row, int product)
{
    return row.scale * (float)product +
           (query.bias * row.bias + (query.loss * row.loss + query.norm * row.norm));
}

OP_FUNCTION float bound_naming(float bound, unsigned row)
{
    return op_f32_from_bits((op_f32_bits(bound) & ~BOUND_ROW_BITS) | row);
}

/* A row whose bound is below this has a score below `score`, even once that is rounded. */
OP_FUNCTION float bound_needed(const struct index_query *query, double score)
{
    double bound = (score - 0x1p-22 * fabs(score) - query->slack - query->base) / query->unit;
    bound -= 0x1p-14 * fabs(bound) + 0x1p-120;
    return (float)(bound > BOUND_LIMIT ? BOUND_LIMIT : bound > -BOUND_LIMIT ? bound : -BOUND_LIMIT);
}

OP_FUNCTION struct index_top top_merge(struct index_top a, struct index_top b)
{
    struct index_top top = {fmaxf(a.first, b.first),
                            fmaxf(fminf(a.first, b.first), fmaxf(a.second, b.second))};
    return top;
}

OP_FUNCTION struct index_top *query_tops(const struct index_scan *scan, unsigned number)
{
    return INDEX_AT(struct index_top, scan->tops) + (unsigned long long)number * scan->groups;
}

OP_FUNCTION bool row_is_in_ranges(const struct index_store *store, char *block, unsigned row,
                                  const struct index_query *query)
{
    bool passes = true;
    OP_NO_UNROLL
    for (unsigned field = 0; field < store->fields; field++) {
        long long value = *row_column(store, block, row, 1 + field);
        passes &= (value >= query->ranges[field].low) & (value <= query->ranges[field].high);
    }
    return passes;
}
