daemon_sources += files('tcp.c')
