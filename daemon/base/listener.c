#include "daemon/base/listener.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "core/base/memory.h"
#include "daemon/base/log.h"

#define ACCEPTS_PER_TURN 256
#define RETRY_MS 100
/* Clients never take the last descriptors, which the journal and the model files need. */
#define RESERVED_DESCRIPTORS 24

struct listener {
    listener_options options;
    int fd, handles;
    uv_poll_t poll;
    uv_timer_t retry;
    char address[LISTENER_ADDRESS_SIZE];
};

/* A socket with a name that is no other setting's is the RPC port. */
static int inherited_socket(const char *name)
{
    char **names = NULL;
    int count = sd_listen_fds_with_names(0, &names), fd = -1;
    for (int i = 0; i < count; i++) {
        bool other = !strcmp(names[i], "line") || !strcmp(names[i], "http");
        if (fd < 0 && !strcmp(name, other ? names[i] : "listen"))
            fd = SD_LISTEN_FDS_START + i;
        free(names[i]);
    }
    free(names);
    return fd;
}

bool listener_inherited(const char *name)
{
    return inherited_socket(name) >= 0;
}

void listener_format(const struct sockaddr *address, socklen_t size,
                     char out[LISTENER_ADDRESS_SIZE])
{
    char host[INET6_ADDRSTRLEN], port[8];
    if (address->sa_family == AF_UNIX || getnameinfo(address, size, host, sizeof host, port,
                                                     sizeof port, NI_NUMERICHOST | NI_NUMERICSERV))
        snprintf(out, LISTENER_ADDRESS_SIZE, "local");
    else
        snprintf(out, LISTENER_ADDRESS_SIZE, strchr(host, ':') ? "[%s]:%s" : "%s:%s", host, port);
}

bool listener_split(char *address, const char **host, const char **port, filterd_error *error)
{
    char *colon = strrchr(address, ':');
    size_t digits = colon ? strspn(colon + 1, "0123456789") : 0;
    if (!digits || colon == address || colon[1 + digits] ||
        strtol(colon + 1, NULL, 10) > UINT16_MAX)
        return filterd_fail(error, 0, "'%s' is not HOST:PORT, such as 127.0.0.1:7420 or [::1]:7420",
                            address);
    bool bracketed = address[0] == '[' && colon[-1] == ']';
    *(bracketed ? colon - 1 : colon) = '\0';
    *host = address + bracketed;
    *port = colon + 1;
    return true;
}

static bool is_local(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 ==
               IN_LOOPBACKNET;
    if (address->sa_family == AF_INET6)
        return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return address->sa_family == AF_UNIX;
}

static bool check_reach(const listener_options *options, const struct sockaddr *address,
                        socklen_t size, filterd_error *error)
{
    if (options->may_be_public || is_local(address))
        return true;
    char text[LISTENER_ADDRESS_SIZE];
    listener_format(address, size, text);
    return filterd_fail(error, 0, "%s is not a loopback address, so others could reach it; %s",
                        text,
                        strcmp(options->name, "line") != 0
                            ? "give --tokens FILE, or --insecure to let anyone in"
                            : "this socket cannot carry tokens, so that needs --insecure");
}

static int bind_to(const listener_options *options, const struct addrinfo *where,
                   filterd_error *error)
{
    if (!check_reach(options, where->ai_addr, where->ai_addrlen, error))
        return -1;
    int fd = socket(where->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd >= 0 && !setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) &&
        !bind(fd, where->ai_addr, where->ai_addrlen) && !listen(fd, SOMAXCONN))
        return fd;
    filterd_error_set(error, 0, "cannot listen on %s: %s", options->address, strerror(errno));
    if (fd >= 0)
        close(fd);
    return -1;
}

static int open_socket(const listener_options *options, filterd_error *error)
{
    char *text = memory_strdup(options->address);
    const char *host, *port;
    struct addrinfo *found = NULL, hints = {.ai_socktype = SOCK_STREAM};
    int fd = -1;
    if (listener_split(text, &host, &port, error)) {
        int status = getaddrinfo(host, port, &hints, &found);
        if (status)
            filterd_error_set(error, 0, "cannot resolve '%s': %s", host, gai_strerror(status));
    }
    for (const struct addrinfo *where = found; where && fd < 0; where = where->ai_next)
        fd = bind_to(options, where, error);
    if (found)
        freeaddrinfo(found);
    free(text);
    return fd;
}

static void on_readable(uv_poll_t *poll, int status, int events);

static void on_retry(uv_timer_t *timer)
{
    listener *self = timer->data;
    uv_poll_start(&self->poll, UV_READABLE, on_readable);
}

static void hand_over(listener *self, int fd, const struct sockaddr *peer, socklen_t size)
{
    struct rlimit limit;
    /* Descriptors are given out lowest first, so this one says how many are open. */
    if (!getrlimit(RLIMIT_NOFILE, &limit) && (rlim_t)fd + RESERVED_DESCRIPTORS >= limit.rlim_cur) {
        log_limited("%s: refused a connection: out of file descriptors (the limit is %ju; raise it "
                    "with LimitNOFILE or ulimit -n)",
                    self->options.name, (uintmax_t)limit.rlim_cur);
        if (self->options.refused)
            self->options.refused(self->options.context, fd);
        close(fd);
        return;
    }
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    self->options.accepted(self->options.context, fd, peer, size);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)events;
    listener *self = poll->data;
    for (int i = 0; i < ACCEPTS_PER_TURN && !status; i++) {
        struct sockaddr_storage peer;
        socklen_t size = sizeof peer;
        int fd = accept4(self->fd, (struct sockaddr *)&peer, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0)
            hand_over(self, fd, (struct sockaddr *)&peer, size);
        else if (errno == EAGAIN)
            return;
        else if (errno != ECONNABORTED && errno != EINTR)
            status = -errno;
    }
    if (status) {
        log_limited("%s: cannot accept a connection: %s", self->options.name, uv_strerror(status));
        uv_poll_stop(poll);
        uv_timer_start(&self->retry, on_retry, RETRY_MS, 0);
    }
}

static bool start(listener *self, uv_loop_t *loop, filterd_error *error)
{
    struct sockaddr_storage bound = {0};
    socklen_t size = sizeof bound;
    if (sd_is_socket(self->fd, AF_UNSPEC, SOCK_STREAM, 1) <= 0 ||
        getsockname(self->fd, (struct sockaddr *)&bound, &size))
        return filterd_fail(error, 0, "systemd must pass a ListenStream socket, with Accept=no");
    if (!check_reach(&self->options, (struct sockaddr *)&bound, size, error))
        return false;
    listener_format((struct sockaddr *)&bound, size, self->address);
    int status = uv_poll_init_socket(loop, &self->poll, self->fd);
    if (status)
        return filterd_fail(error, 0, "%s", uv_strerror(status));
    uv_timer_init(loop, &self->retry);
    self->poll.data = self->retry.data = self;
    self->handles = 2;
    on_retry(&self->retry);
    return true;
}

listener *listener_open(uv_loop_t *loop, const listener_options *options, filterd_error *error)
{
    listener *self = memory_new(1, sizeof *self);
    self->options = *options;
    self->fd = inherited_socket(options->name);
    if (self->fd < 0)
        self->fd = open_socket(options, error);
    if (self->fd >= 0 && start(self, loop, error)) {
        log_info("%s: listening on %s", options->name, self->address);
        return self;
    }
    filterd_error_set(error, 0, "--%s: %s", options->name, error->message);
    if (self->fd >= 0)
        close(self->fd);
    free(self);
    return NULL;
}

static void on_closed(uv_handle_t *handle)
{
    listener *self = handle->data;
    if (--self->handles == 0)
        free(self);
}

void listener_close(listener *self)
{
    uv_close((uv_handle_t *)&self->poll, on_closed);
    uv_close((uv_handle_t *)&self->retry, on_closed);
    close(self->fd);
}

const char *listener_address(const listener *self)
{
    return self->address;
}
