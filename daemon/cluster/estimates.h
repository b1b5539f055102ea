/* A report's estimates, on their way to subscribers and senders. */
#pragma once

#include "daemon/cluster/catalog.h"

typedef struct estimates estimates;

estimates *estimates_new(cluster *owner);
void estimates_free(estimates *self);

/* Begins a report that has these models. False if it has to wait for one. */
bool estimates_begin(estimates *self, bytes_reader models);

/* Each takes one item of its kind at least, or fails the input. */
void estimates_take_full(estimates *self, bytes_reader *items);
void estimates_take_sequels(estimates *self, bytes_reader *items);
void estimates_take_confirmation(estimates *self, const wire_report *report, bytes_reader *in);
void estimates_take_standing(estimates *self, bytes_reader *in);

/* For when a mirror has gone. */
void estimates_forget_mirrors(estimates *self);
