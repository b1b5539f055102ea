counted_allocators = []
foreach name : ['malloc', 'calloc', 'realloc', 'reallocarray', 'aligned_alloc']
  counted_allocators += '-Wl,--wrap=' + name
endforeach
executable('bench_variational', 'tick.c', dependencies: proto, link_args: counted_allocators)
