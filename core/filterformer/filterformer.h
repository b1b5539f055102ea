/* The Filterformer of Horvath, Kratsios, Limmer and Yang (arXiv 2310.19603) as an engine. */
#pragma once

#include "core/base/tensors.h"
#include "core/model/learned.h"

/* Checks the model's `filterformer` section. The error has a line but no file. */
bool filterformer_check_settings(const filterd_spec *spec, filterd_error *error);

/* Gives the model the engine that these weights describe, as filter_attach does. */
bool filterformer_attach(filterd_model *model, const tensors *set, filterd_error *error);

/* A new model whose Filterformer is this one's guide alone, for scoring. NULL if it has no guide.
 */
filterd_model *filterformer_guide_alone(const filterd_model *model);
