daemon_sources += files('events.c', 'topic.c')
