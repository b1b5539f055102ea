daemon_sources += files('http.c', 'points.c', 'tcp.c')
