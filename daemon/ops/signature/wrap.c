/* Writes the translation unit around an op's source. Any thread. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/ops/signature/internal.h"

/* An installed daemon has no checkout to include these from. */
__asm__(".pushsection .rodata\n"
        ".globl signature_op_interface\n"
        ".hidden signature_op_interface\n"
        "signature_op_interface:\n"
        ".ascii \"#line 1 \\\"kernels/tile.h\\\"\\n\"\n"
        ".incbin \"kernels/tile.h\"\n"
        ".ascii \"#line 1 \\\"kernels/op.h\\\"\\n\"\n"
        ".incbin \"kernels/op.h\"\n"
        ".byte 0\n"
        ".popsection\n");
extern const char signature_op_interface[];

static const char *const c_types[DTYPES] = {
    "unsigned char", "int",    "unsigned",    "long long", "unsigned long long", "unsigned short",
    "float",         "double", "signed char", "short",     "unsigned short",
};

/* Of C and C++, each between spaces. */
static const char keywords[] =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t char8_t"
    " class compl concept const const_cast consteval constexpr constinit continue decltype default delete do"
    " double dynamic_cast else enum explicit export extern false float for friend goto if inline int long"
    " mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register"
    " reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct"
    " switch template this thread_local throw true try typedef typeid typename typeof union unsigned using"
    " virtual void volatile wchar_t while xor xor_eq ";

static bool is_keyword(const char *name)
{
    char spaced[WIRE_MAX_NAME + 3];
    snprintf(spaced, sizeof spaced, " %s ", name);
    return strstr(keywords, spaced) != NULL;
}

void source_write_place(FILE *out, const char *file, int line)
{
    fprintf(out, "#line %d \"", line);
    for (const unsigned char *byte = (const unsigned char *)file; *byte; byte++)
        if (isprint(*byte) && !strchr("\"\\?", *byte))
            fputc(*byte, out);
        else
            fprintf(out, "\\%03o", *byte);
    fputs("\"\n", out);
}

static void write_member(FILE *out, const struct field *field)
{
    const char *type = c_types[field_first_dtype(field)];
    if (field_dtype_varies(field))
        type = field_is_array(field) ? "void" : c_types[DTYPE_U64];
    fprintf(out, "    %s%s %s%s%s __attribute__((aligned(8)));\n", field->kind == FIELD_IN ? "const " : "",
            type, field_is_array(field) ? "*" : "", field->name, is_keyword(field->name) ? "_" : "");
}

static void write_fields(FILE *out, const struct signature *signature, const char *file)
{
    fputs("struct op_fields {\n", out);
    for (int i = 0; i < signature->field_count; i++) {
        source_write_place(out, file, signature->fields[i].line);
        write_member(out, &signature->fields[i]);
    }
    fputs(signature->field_count ? "};\n" : "    long long op_no_fields;\n};\n", out);
    for (int i = 0; i < signature->field_count; i++) {
        const char *word;
        for (unsigned value = 0; (word = signature_word(signature, i, value)); value++) {
            source_write_place(out, file, signature->fields[i].line);
            fprintf(out, "enum { %s_%s = %u };\n", signature->fields[i].name, word, value);
        }
    }
}

static void write_source(FILE *out, const char *source, const char *end)
{
    for (const char *line = source_start(source, end); line < end;) {
        const char *line_end = source_line_end(line, end);
        fwrite(line, 1, (size_t)(line_end - line), out);
        fputc('\n', out);
        line = source_next_line(line_end, end);
    }
}

/* A step with no OP_STEP is reported at its `//:` line. */
static void write_entry(FILE *out, const struct signature *signature, const char *symbol)
{
    fputs("\n#ifdef __CUDACC__\nstatic __device__ __forceinline__\n#else\nstatic\n#endif\n", out);
    fprintf(out, "void %s_tile(const void *values, struct op_tile *tile)\n{\n", symbol);
    for (int i = 0; i < signature->step_count; i++) {
        const struct step *step = &signature->steps[i];
        if (i + 1 < signature->step_count)
            fprintf(out, "    if (tile->step == %d)\n", i);
        fprintf(out, "#line %d\n        op_step_%s((const struct op_fields *)values, tile);\n", step->line,
                signature->text + step->name_text);
        fputs(i + 1 < signature->step_count ? "    else\n" : "}\n", out);
    }
}

char *signature_wrap(const struct signature *signature, const char *symbol, const char *file,
                     const char *source, size_t length)
{
    char *text = NULL;
    size_t size_bytes;
    FILE *out = open_memstream(&text, &size_bytes);
    if (!out)
        return NULL;
    fputs(signature_op_interface, out);
    write_fields(out, signature, file);
    /* On a card all ops are linked into one module, so no name of the op's may be seen outside it. */
    fprintf(out, "#ifdef __CUDACC__\nnamespace %s_own { namespace {\n#endif\n", symbol);
    source_write_place(out, file, 1);
    write_source(out, source, source + length);
    write_entry(out, signature, symbol);
    fprintf(out,
            "#ifdef __CUDACC__\n} }\nOP_PUBLISH(%s, %s_own::%s_tile)\n"
            "#else\n__attribute__((visibility(\"default\"))) const op_entry %s = %s_tile;\n#endif\n",
            symbol, symbol, symbol, symbol, symbol);
    bool failed = ferror(out);
    if (fclose(out) == 0 && !failed)
        return text;
    free(text);
    return NULL;
}

bool signature_warn_of_step(const struct signature *signature, int step, const char *file, char *text,
                            size_t size_bytes)
{
    const struct step *later = &signature->steps[step];
    const char *name = signature->text + later->name_text;
    for (const struct step *earlier = signature->steps; earlier < later; earlier++) {
        if (strcmp(signature->text + earlier->name_text, name) == 0) {
            snprintf(text, size_bytes, "%s:%d: step %s is also on line %d, so OP_STEP(%s) runs for both",
                     file, later->line, name, earlier->line, name);
            return true;
        }
    }
    return false;
}
