core_sources += files('hash.c', 'ids.c', 'replay.c', 'table.c')
