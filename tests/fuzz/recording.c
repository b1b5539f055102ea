/* CSV files and their times, under a few sets of flags. */
#include <sys/mman.h>
#include <unistd.h>

#include "core/base/memory.h"
#include "proto/text/recording.h"
#include "tests/fuzz/fuzz.h"

static const filterd_recording_options FLAGS[] = {
    {0},
    {.key = "key", .missing = {1, {"-999"}}},
    {.zone = "+02:00", .spread = true},
    {.columns = "t,y,key", .time_unit = "ms"},
    {.time_format = "%d/%m/%Y %H:%M:%S", .map = {1, {"y=value"}}},
};

static void read_all(const char *path, const filterd_recording_options *options, bool named)
{
    filterd_wanted wanted = {0};
    if (named)
        filterd_wanted_add(&wanted, "y", false);
    filterd_error error = {0};
    filterd_recording *recording = filterd_recording_open(path, options, &wanted, &error);
    fuzz_require(recording || error.message[0]);
    if (!recording)
        return;
    int line = 0;
    for (filterd_row row; filterd_recording_next(recording, &row, &error) == FILTERD_READ_ROW;) {
        fuzz_require((filterd_recording_reversed(recording) ? !line || row.line <= line
                                                            : row.line >= line) &&
                     filterd_recording_width(recording) > 0);
        fuzz_require(!row.key || !strcmp(row.key, filterd_recording_key(recording, row.stream)));
        line = row.line;
    }
    filterd_recording_close(recording);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int fd = memfd_create("recording", 0);
    fuzz_require(fd >= 0 && write(fd, data, size) == (ssize_t)size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    for (size_t i = 0; i < COUNT_OF(FLAGS); i++)
        read_all(path, &FLAGS[i], i > 0);
    close(fd);
    return 0;
}
