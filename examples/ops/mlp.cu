/* A small multi-layer perceptron. One row of x is one tile, so a lane's call is scored wholly by one team,
 * with the weights resident in buffers and the hidden layer in the team's fast memory. */
//: summary y = relu(x w1 + b1) w2 + b2
//: in x f32 [q?, inputs]
//: in w1 f32 [inputs, hidden]
//: in b1 f32 [hidden]
//: in w2 f32 [hidden, outputs]
//: in b2 f32 [outputs]
//: out y f32 [q?, outputs]
//: require max(inputs, max(hidden, outputs)) <= 1024 else a layer has at most 1024 units
//: step score over q by 1

OP_FUNCTION float unit(const float *values, long long count, const float *weights, long long stride,
                       float bias)
{
    for (long long i = 0; i < count; i++)
        bias += values[i] * weights[i * stride];
    return bias;
}

OP_STEP(score)
{
    const float *x = op->x + tile->begin * op->inputs;
    float *y = op->y + tile->begin * op->outputs;
    float *active = (float *)op_shared(tile);
    OP_EACH (j, 0, op->hidden) {
        float sum = unit(x, op->inputs, op->w1 + j, op->hidden, op->b1[j]);
        active[j] = sum < 0 ? 0 : sum;
    }
    op_sync();
    OP_EACH (j, 0, op->outputs)
        y[j] = unit(active, op->hidden, op->w2 + j, op->outputs, op->b2[j]);
}
