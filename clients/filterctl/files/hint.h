/* The command to run next, written so that it can be pasted into a shell. */
#pragma once

#include "proto/text/recording.h"

/* A space, then the word, quoted if it needs to be. */
void hint_word(const char *word);

/* Prints "  filterctl COMMAND MODEL FILE" and the flags that the file was read with; no newline. */
void hint_command(const char *command, const char *model, const char *file,
                  const filterd_recording_options *options);
