proto_sources += files('audit.c', 'block.c', 'checkpoint.c', 'directory.c', 'history.c', 
                       'reader.c', 'record.c', 'small_files.c', 'ticks.c')
proto_deps += dependency('lmdb')
