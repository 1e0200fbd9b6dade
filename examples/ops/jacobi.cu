/* Jacobi's method for Poisson's equation on a grid whose border stays fixed. A round is one sweep. Run it as
 * an endless job: it ends itself once no cell is further than `tolerance` from what its neighbours ask of it.
 */
//: summary relaxes each inner cell of u towards the mean of its four neighbours, plus source
//: inout u f32 [rows, columns]
//: steer source f32 = 0
//: steer omega f32 = 1 from 0 to 1
//: steer tolerance f32 = 1e-5 from 0
//: out residual f32 []
//: scratch next f32 [rows, columns]
//: scratch worst u32 []
//: step sweep over rows * columns by 8192
//: step keep over rows * columns by 16384
//: step report over 1 by 1

OP_STEP(sweep)
{
    const float *u = op->u;
    /* As bits, sizes keep their order, and a NaN is above them all. */
    unsigned worst = 0;
    OP_EACH (i, tile->begin, tile->end) {
        long long row = i / op->columns, column = i % op->columns;
        float gap = 0;
        if (row > 0 && row < op->rows - 1 && column > 0 && column < op->columns - 1)
            gap = (u[i - 1] + u[i + 1] + u[i - op->columns] + u[i + op->columns]) / 4 + op->source - u[i];
        op->next[i] = u[i] + op->omega * gap;
        unsigned size = op_f32_bits(fabsf(gap));
        worst = size > worst ? size : worst;
    }
    worst = op_max(tile, worst);
    if (op_thread() == 0)
        op_atomic_max(op->worst, worst);
}

OP_STEP(keep)
{
    OP_EACH (i, tile->begin, tile->end)
        op->u[i] = op->next[i];
}

OP_STEP(report)
{
    if (op_thread() != 0)
        return;
    float residual = op_f32_from_bits(*op->worst);
    *op->residual = residual;
    *op->worst = 0;
    if (!(residual < OP_INFINITY))
        op_fail(tile, "u holds a value that is not finite");
    else if (residual <= op->tolerance)
        op_finish(tile);
}
