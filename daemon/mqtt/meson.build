daemon_sources += files('client.c')
daemon_deps += dependency('libmosquitto', version: '>=2.0')
