daemon_sources += files('catalog.c', 'recovery.c', 'replays.c', 'retention.c', 'checkpoints.c',
                        'service.c', 'writer.c')
