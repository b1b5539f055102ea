proto_sources += files('audit.c', 'block.c', 'checkpoint.c', 'directory.c', 'history.c', 'ids.c',
                       'reader.c', 'record.c', 'replay.c', 'small_files.c')
proto_deps += dependency('lmdb')
