daemon_sources += files('http.c')
