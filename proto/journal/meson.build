proto_sources += files('block.c', 'ids.c', 'record.c')
