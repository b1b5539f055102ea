daemon_sources += files('post.c', 'queue.c', 'service.c', 'store.c')
daemon_deps += dependency('libcurl')
