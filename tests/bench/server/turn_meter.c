/* Measures the turns of a daemon's event loop, by LD_PRELOAD. The file that TURN_METER names holds
 * an int64: the most CPU time, in nanoseconds, between two polls. Unlike a delay by the clock, that
 * does not grow when other programs use the machine. */
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static int64_t cpu_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

int epoll_pwait(int epfd, struct epoll_event *events, int maxevents, int timeout,
                const sigset_t *ss)
{
    static volatile int64_t *longest;
    static int64_t polled;
    static int loop_fd; /* the first to be polled; libmicrohttpd polls its own within a turn */
    const char *path = longest ? NULL : getenv("TURN_METER");
    if (path) {
        longest =
            mmap(NULL, sizeof *longest, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
        loop_fd = epfd;
    } else if (longest && epfd == loop_fd && cpu_time() - polled > *longest) {
        *longest = cpu_time() - polled;
    }
    int count = (int)syscall(SYS_epoll_pwait, epfd, events, maxevents, timeout, ss, _NSIG / 8);
    polled = epfd == loop_fd ? cpu_time() : polled;
    return count;
}

int epoll_wait(int epfd, struct epoll_event *events, int maxevents, int timeout)
{
    return epoll_pwait(epfd, events, maxevents, timeout, NULL);
}
