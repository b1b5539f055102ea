/* Decides whether a trained network may be served with its MLP rounded to 16 bits. */
#pragma once

#include "core/filterformer/train/examples.h"

/* Some examples as rows of the network, to be taken before they are whitened. Free with free(). */
float *rounding_sample(const ff_network *net, const examples *set);

/* Gives the network a rounded MLP if, on the sample, that moves no state's mean and deviation by
 * more than a negligible share of its deviation. Returns the largest such share. */
double rounding_try(ff_network *net, float *sample);
