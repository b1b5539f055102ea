daemon_sources += files('checkpoints.c', 'recorder.c', 'recovery.c', 'replays.c', 'retention.c',
                        'service.c', 'stored_models.c', 'writer.c')
