/* The functions that nn.dense and nn.conv can end with, which nn.map has too. Run by the worker's teams. */
#ifndef KERNELS_OPS_NN_ACTIVATION_H
#define KERNELS_OPS_NN_ACTIVATION_H

/* In the order of the words of `activation` in the signatures. */
enum nn_activation {
    NN_NONE,
    NN_RELU,
    NN_LEAKY_RELU,
    NN_ELU,
    NN_GELU,
    NN_GELU_TANH,
    NN_SIGMOID,
    NN_TANH,
    NN_SOFTPLUS,
    NN_SWISH
};

OP_FUNCTION float nn_sigmoid(float x)
{
#if OP_ON_CARD
    return __fdividef(1, 1 + __expf(-x));
#else
    return 1 / (1 + expf(-x));
#endif
}

/* A NaN stays a NaN. Only leaky_relu and elu use `alpha`. A switch would become a table in constant memory,
 * and a card that is shared must often fetch that anew. */
OP_FUNCTION float nn_activate(int activation, float x, float alpha)
{
    if (activation <= NN_ELU) {
        if (activation == NN_NONE || !(x < 0))
            return x;
        return activation == NN_RELU ? 0 : alpha * (activation == NN_ELU ? expm1f(x) : x);
    }
    if (1U << activation & (1U << NN_SIGMOID | 1U << NN_SWISH | 1U << NN_GELU_TANH)) {
        float gate = nn_sigmoid(activation == NN_GELU_TANH ? 1.59576912F * (x + 0.044715F * x * x * x) : x);
        return activation == NN_SIGMOID ? gate : x * gate;
    }
    if (activation < NN_TANH)
        return 0.5F * x * (1 + erff(0.70710678F * x));
    return activation == NN_TANH ? tanhf(x) : (x < 0 ? 0 : x) + log1pf(expf(-fabsf(x)));
}

#endif
