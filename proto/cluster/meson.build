proto_sources += files('fragments.c', 'heartbeat.c', 'log_batch.c', 'report.c', 'wire.c')
