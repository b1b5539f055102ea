/* Formulas: checked, folded and compiled once for a model. */
#pragma once

#include "core/base/arena.h"
#include "core/base/error.h"
#include "core/model/program.h"
#include "core/model/spec.h"

#define FORMULA_NO_SLOT SIZE_MAX

/* What a name stands for: the variable in that slot, or with FORMULA_NO_SLOT a constant. */
typedef struct {
    size_t slot;
    double value;
} formula_term;

/* Finds a name, or fails with the reason that it cannot be read here. */
typedef bool formula_lookup(const void *context, const char *name, formula_term *out,
                            filterd_error *error);

typedef struct {
    /* The text with slot k as `vk` and constants as numbers, or NULL if it is constant. Trained
     * weights store a hash of it, so its spelling is fixed. */
    const char *code;
    const program *program;
    double value;  /* if constant */
    size_t *slots; /* the variables that it reads, each once */
    size_t slot_count;
    bool plain;        /* it is just its one variable */
    const char *cause; /* for a tick at which it has no finite value */
} formula;

/* Allocates from the pool. `what` names the formula's place in messages. A constant may come out
 * infinite or NaN. */
bool formula_compile(arena *pool, filterd_text text, const char *what, formula_lookup *lookup,
                     const void *context, formula *out, filterd_error *error);

/* Whether it reads any of `count` slots from `first` on. */
bool formula_reads(const formula *f, size_t first, size_t count);

/* Copies the program and the code. A program that is one number gives a constant. */
formula formula_of_program(arena *pool, const program *made, const char *code, const char *cause);

formula formula_of_slot(arena *pool, size_t slot);

/* Whether a formula could mention this name. */
bool formula_is_name(const char *name);

static inline double formula_value(const formula *f, const double *variables)
{
    return !f->code   ? f->value
           : f->plain ? variables[f->slots[0]]
                      : program_value(f->program, variables);
}
