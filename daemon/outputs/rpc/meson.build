daemon_sources += files('subscription.c')
