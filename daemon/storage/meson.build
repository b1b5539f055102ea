daemon_sources += files('checkpoints.c', 'indexer.c', 'recorder.c', 'recovery.c', 'replays.c',
                        'retention.c', 'service.c', 'spans.c', 'stored_models.c', 'writer.c')
