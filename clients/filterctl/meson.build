filterctl_sources = files('cli.c', 'input.c', 'main.c', 'status_line.c')
filterctl_deps = [proto]

foreach group : ['files', 'journal', 'learn', 'variational', 'live']
  subdir(group)
endforeach

filterctl = executable('filterctl', filterctl_sources, dependencies: filterctl_deps, install: true)
