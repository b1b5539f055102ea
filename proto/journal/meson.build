proto_sources += files('audit.c', 'block.c', 'checkpoint.c', 'directory.c', 'history.c',
                       'index.c', 'reader.c', 'record.c', 'small_files.c', 'span.c', 'split.c',
                       'ticks.c')
proto_deps += dependency('lmdb')
