/* nn.map: a formula of up to four arrays, element by element, so that a chain of arithmetic is one node. The
 * formula is code for a stack of four numbers, a byte to each instruction. Run by the worker's teams. */
//: summary y = a formula of a, b, c and d, element by element; b, c and d repeat to fill a's shape
//: in a f32 [rows?, columns]
//: in b f32 [b_rows?, b_width]
//: in c f32 [c_rows?, c_width]
//: in d f32 [d_rows?, d_width]
//: out y f32 [rows?, columns]
//: param code u64
//: param more_code u64 = 0
//: param b_repeat i32 = 1 from 1
//: param c_repeat i32 = 1 from 1
//: param d_repeat i32 = 1 from 1
//: steer k0 f32 = 0
//: steer k1 f32 = 0
//: steer k2 f32 = 0
//: steer k3 f32 = 0
//: require (b_rows == rows || b_rows == 1) && (c_rows == rows || c_rows == 1) && (d_rows == rows || d_rows == 1) else b, c and d must each have as many rows as a, or one
//: require columns == 0 || (min(b_width, min(c_width, d_width)) > 0 && columns % (b_width * b_repeat) + columns % (c_width * c_repeat) + columns % (d_width * d_repeat) == 0) else a row of b, c or d, with its repeats, must go evenly into a row of a
//: require rows * columns < 2147483648 else a must have under 2^31 elements
//: let repeats = min(b_rows * b_width, min(c_rows * c_width, d_rows * d_width)) < rows * columns
//: step apply over rows * columns by 4096
#include "kernels/ops/nn/activation.h"

/* The high half of an instruction says how the stack changes. gpucomm/onnx/_formula.py has these numbers too.
 */
enum map_instruction {
    MAP_A = 0x01,
    MAP_B,
    MAP_C,
    MAP_D,
    MAP_K0,
    MAP_K1,
    MAP_K2,
    MAP_K3,
    MAP_ACTIVATE = 0x10, /* plus an enum nn_activation, whose alpha is 1 */
    MAP_NEGATE = 0x20,
    MAP_ABS,
    MAP_SQUARE,
    MAP_SQRT,
    MAP_EXP,
    MAP_LOG,
    MAP_ERF,
    MAP_ADD = 0x30,
    MAP_SUBTRACT,
    MAP_MULTIPLY,
    MAP_DIVIDE,
    MAP_POWER,
    MAP_MIN,
    MAP_MAX,
    MAP_LEAKY_RELU,
    MAP_ELU,
    MAP_LESS,
    MAP_EQUAL,
    MAP_WHERE = 0x40,
};

OP_FUNCTION float map_read(const float *x, long long rows, unsigned width, unsigned repeat, unsigned row,
                           unsigned column)
{
    unsigned at = repeat == 1 ? column : column / repeat;
    return x[(rows > 1 ? row * width : 0) + (at < width ? at : at % width)];
}

OP_FUNCTION float map_of_one(struct op_tile *tile, unsigned instruction, float x)
{
    switch (instruction) {
    case MAP_NEGATE:
        return -x;
    case MAP_ABS:
        return fabsf(x);
    case MAP_EXP:
        return expf(x);
    case MAP_LOG:
        return logf(x);
    case MAP_ERF:
        return erff(x);
    default:
        if (instruction - MAP_ACTIVATE <= NN_SWISH)
            return nn_activate((int)instruction - MAP_ACTIVATE, x, 1);
        op_fail(tile, "the code holds an unknown instruction");
        return x;
    }
}

OP_FUNCTION float map_of_two(unsigned instruction, float x, float y)
{
    switch (instruction) {
    case MAP_DIVIDE:
        return x / y;
    case MAP_POWER:
        return powf(x, y);
    case MAP_MIN:
        return x < y || x != x ? x : y;
    case MAP_MAX:
        return x > y || x != x ? x : y;
    case MAP_LEAKY_RELU:
        return nn_activate(NN_LEAKY_RELU, x, y);
    case MAP_ELU:
        return nn_activate(NN_ELU, x, y);
    case MAP_LESS:
        return x < y;
    default:
        return x == y;
    }
}

/* A thread runs the code once for this many elements. On a card, decoding it is most of a small call. */
#define MAP_DEPTH (OP_WIDTH == 1 ? 8U : 2U)
#define MAP_EACH(k) OP_UNROLL for (unsigned k = 0; k < MAP_DEPTH; k++)

struct map_element {
    float a, b, c, d;
    float top, second, third, fourth;
};

OP_FUNCTION void map_push(const struct op_fields *op, unsigned instruction, struct map_element *elements)
{
    float scalars[4] = {op->k0, op->k1, op->k2, op->k3};
    bool odd = instruction & 1, low = (instruction - 1) % 4 < 2;
    float scalar = low ? (odd ? scalars[0] : scalars[1]) : odd ? scalars[2] : scalars[3];
    MAP_EACH (k) {
        struct map_element *e = &elements[k];
        float array = low ? (odd ? e->a : e->b) : odd ? e->c : e->d;
        e->fourth = e->third;
        e->third = e->second;
        e->second = e->top;
        e->top = instruction <= MAP_D ? array : scalar;
    }
}

OP_FUNCTION void map_pop(struct map_element *e, float result)
{
    e->top = result;
    e->second = e->third;
    e->third = e->fourth;
}

/* The commonest instructions come first, and share their branches. */
OP_FUNCTION void map_obey(const struct op_fields *op, struct op_tile *tile, unsigned instruction,
                          struct map_element *e)
{
    if (instruction <= MAP_K3) {
        map_push(op, instruction, e);
    } else if ((instruction == MAP_SQUARE) | (instruction == MAP_ACTIVATE + NN_RELU)) {
        MAP_EACH (k)
            e[k].top = instruction == MAP_SQUARE ? e[k].top * e[k].top : e[k].top < 0 ? 0 : e[k].top;
    } else if (instruction - MAP_ADD <= MAP_MULTIPLY - MAP_ADD) {
        MAP_EACH (k)
            map_pop(&e[k], instruction == MAP_MULTIPLY
                               ? e[k].second * e[k].top
                               : e[k].second + (instruction == MAP_ADD ? e[k].top : -e[k].top));
    } else if (instruction == MAP_SQRT) {
        MAP_EACH (k)
            e[k].top = sqrtf(e[k].top);
    } else if (instruction >= MAP_DIVIDE && instruction <= MAP_EQUAL) {
        MAP_EACH (k)
            map_pop(&e[k], map_of_two(instruction, e[k].second, e[k].top));
    } else if (instruction == MAP_WHERE) {
        MAP_EACH (k) {
            e[k].top = e[k].third != 0 ? e[k].second : e[k].top;
            e[k].second = e[k].fourth;
        }
    } else {
        MAP_EACH (k)
            e[k].top = map_of_one(tile, instruction, e[k].top);
    }
}

OP_FUNCTION void map_load(const struct op_fields *op, unsigned i, bool repeats, struct map_element *e)
{
    unsigned row = repeats ? i / (unsigned)op->columns : 0, column = i - row * (unsigned)op->columns;
    e->a = op->a[i];
    e->b = repeats ? map_read(op->b, op->b_rows, (unsigned)op->b_width, (unsigned)op->b_repeat, row, column)
                   : op->b[i];
    e->c = repeats ? map_read(op->c, op->c_rows, (unsigned)op->c_width, (unsigned)op->c_repeat, row, column)
                   : op->c[i];
    e->d = repeats ? map_read(op->d, op->d_rows, (unsigned)op->d_width, (unsigned)op->d_repeat, row, column)
                   : op->d[i];
    e->top = e->second = e->third = e->fourth = 0;
}

OP_STEP(apply)
{
    unsigned end = (unsigned)tile->end;
    OP_NO_UNROLL
    for (unsigned first = (unsigned)tile->begin + MAP_DEPTH * (unsigned)op_thread(); first < end;
         first += MAP_DEPTH * OP_WIDTH) {
        struct map_element elements[MAP_DEPTH];
        if (__builtin_expect((int)op->repeats, 0))
            MAP_EACH (k)
                map_load(op, first + k < end ? first + k : first, true, &elements[k]);
        else
            MAP_EACH (k)
                map_load(op, first + k < end ? first + k : first, false, &elements[k]);
        OP_NO_UNROLL
        for (unsigned long long code = op->code, more = op->more_code; code & 0xff;
             code = code >> 8 | more << 56, more >>= 8)
            map_obey(op, tile, (unsigned)code & 0xff, elements);
        MAP_EACH (k)
            if (first + k < end)
                op->y[first + k] = elements[k].top;
    }
}
