load_sources = files('load.c')  # the benchmarks put the same load on peers
filterctl_sources += load_sources + files('bench.c', 'feed.c', 'query.c', 'remote.c',
                                          'status.c', 'tail.c', 'terminal.c')
filterctl_deps += client
