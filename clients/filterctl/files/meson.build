filterctl_sources += files('commands.c')
