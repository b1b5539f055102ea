/* A command that takes over a second shows its progress (core/base/progress.h) on one line of
 * standard error, if that is a terminal. */
#pragma once

/* Call it before anything is printed. It replaces stderr and stdout, so that whatever they print
 * first clears the line. Output to anything but a file may reach the same terminal, if only through
 * another program, so it ends the line for good. Borrows the name. */
void status_line_start(const char *command);
