/* The least that a libuv server can do: write what it reads to its newest client, which is an echo
 * if that is the sender. Usage: echo_server PORT */
#include <stdlib.h>
#include <uv.h>

static uv_stream_t *newest;

static void lend_buffer(uv_handle_t *handle, size_t suggested, uv_buf_t *buffer)
{
    static char bytes[1 << 16];
    (void)handle;
    (void)suggested;
    *buffer = uv_buf_init(bytes, sizeof bytes);
}

static void free_client(uv_handle_t *client)
{
    if (newest == (uv_stream_t *)client)
        newest = NULL;
    free(client);
}

/* With one small message in flight, a write always goes out whole. */
static void on_read(uv_stream_t *client, ssize_t size, const uv_buf_t *buffer)
{
    uv_buf_t reply = uv_buf_init(buffer->base, (unsigned)size);
    if (size < 0 || (size > 0 && (!newest || uv_try_write(newest, &reply, 1) != size)))
        uv_close((uv_handle_t *)client, free_client);
}

static void on_connection(uv_stream_t *listener, int status)
{
    uv_tcp_t *client = malloc(sizeof *client);
    if (status || !client || uv_tcp_init(listener->loop, client) ||
        uv_accept(listener, (uv_stream_t *)client) || uv_tcp_nodelay(client, 1) ||
        uv_read_start((uv_stream_t *)client, lend_buffer, on_read))
        abort();
    newest = (uv_stream_t *)client;
}

int main(int argc, char **argv)
{
    uv_tcp_t listener;
    struct sockaddr_in address;
    if (argc != 2 || uv_ip4_addr("127.0.0.1", (int)strtol(argv[1], NULL, 10), &address) ||
        uv_tcp_init(uv_default_loop(), &listener) ||
        uv_tcp_bind(&listener, (struct sockaddr *)&address, 0) ||
        uv_listen((uv_stream_t *)&listener, SOMAXCONN, on_connection))
        return 1;
    return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
