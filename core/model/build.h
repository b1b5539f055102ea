/* What the steps of compiling a model share. */
#pragma once

#include "core/model/compiled.h"

typedef struct {
    filterd_model *model;
    const filterd_spec *spec;
    filterd_error *error;
} model_build;

/* Where a formula stands decides what it may read. */
typedef enum {
    SCOPE_OBSERVE,
    SCOPE_SCALE,
    SCOPE_COEFFICIENT,
    SCOPE_STEP,
    SCOPE_PRIOR,
    SCOPE_OUTPUT,
    SCOPE_ALARM
} model_scope;

#define NAMES_NONE SIZE_MAX

/* Checks how many names there are, and that none has two meanings. */
bool names_check(const model_build *build);

size_t names_find_field(const filterd_spec *spec, const char *name);
size_t names_find_state(const filterd_spec *spec, const char *name);
size_t names_find_channel(const filterd_model_info *info, const char *name);

/* For messages: "a, b, c". */
const char *names_of_fields(const model_build *build);
const char *names_of_channels(const model_build *build);

bool names_compile(const model_build *build, model_scope scope, filterd_text text, const char *what,
                   formula *out);

/* Channels, features, inputs and outputs. */
bool observed_compile(const model_build *build);

/* The field that a section names. */
bool observed_find_field(const model_build *build, const char *section, filterd_text name,
                         size_t *out);

bool alarms_compile(const model_build *build);

/* `range` and `resolution`, before the equations. */
bool instrument_compile(const model_build *build);

/* What rounding adds to the covariance of two channels' noises. */
formula instrument_rounding(const model_build *build, size_t a, size_t b);

/* Sets the model's own and adapted parameters, once path.own is. */
void adapted_list(filterd_model *model);

/* Last, once it is known what the equations read. */
bool adapted_check(const model_build *build);

/* The least value that a formula of parameters has for any stream, or NaN if one is not finite. */
double observed_least(const model_build *build, const formula *f);

/* The sections that the reference filter runs on, if the model has them. */
bool equations_compile(const model_build *build);

/* `tails` and `angles`, after the equations. */
bool terms_compile(const model_build *build);

/* A hash of what shapes the reference's answers. */
uint64_t fingerprint_of(const filterd_model *model);

/* Lists the variables that an estimate must carry for its outputs' deviations. */
void deviations_list_givens(filterd_model *model);
