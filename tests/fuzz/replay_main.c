/* In place of libFuzzer: gives the target the files that its patterns match. */
#include <glob.h>
#include <stdio.h>

#include "proto/text/file.h"
#include "tests/fuzz/fuzz.h"

static bool run_file(const char *path)
{
    filterd_bytes input = {0};
    filterd_error error;
    if (!filterd_file_read(path, SIZE_MAX / 8, &input, &error)) {
        fprintf(stderr, "%s\n", error.message);
        return false;
    }
    fprintf(stderr, "%s\n", path);
    /* Of just that size, so that a sanitizer sees a read past its end. */
    uint8_t *exact = realloc(input.data, input.size ? input.size : 1);
    fuzz_require(exact);
    LLVMFuzzerTestOneInput(exact, input.size);
    free(exact);
    return true;
}

int main(int argc, char **argv)
{
    bool ok = argc > 1;
    for (int i = 1; ok && i < argc; i++) {
        glob_t files;
        ok = glob(argv[i], GLOB_ERR, NULL, &files) == 0;
        if (!ok)
            fprintf(stderr, "no input matches %s\n", argv[i]);
        for (size_t file = 0; ok && file < files.gl_pathc; file++)
            ok = run_file(files.gl_pathv[file]);
        globfree(&files);
    }
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
