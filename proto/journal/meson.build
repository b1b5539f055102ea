proto_sources += files('audit.c', 'block.c', 'checkpoint.c', 'directory.c', 'history.c', 'ids.c',
                       'reader.c', 'record.c', 'replay.c')
proto_deps += dependency('lmdb')
