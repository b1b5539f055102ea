/* A wall clock under a test's control, by LD_PRELOAD. It is ahead of the true one by the seconds
 * that the symbolic link STEPPED_CLOCK names as its target. */
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    int status = (int)syscall(SYS_clock_gettime, clock_id, tp);
    char step[32] = "";
    const char *link = clock_id == CLOCK_REALTIME ? getenv("STEPPED_CLOCK") : NULL;
    if (!status && link && readlink(link, step, sizeof step - 1) > 0)
        tp->tv_sec += strtol(step, NULL, 10);
    return status;
}
