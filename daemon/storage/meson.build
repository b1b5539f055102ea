daemon_sources += files('catalog.c', 'recovery.c', 'replays.c', 'retention.c', 'snapshot.c',
                        'storage.c', 'writer.c')
