core_sources += files('hash.c', 'ids.c', 'replay.c', 'stream.c', 'table.c')
