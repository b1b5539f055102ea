# Driven by servers.py.
executable('echo_server', 'echo.c', dependencies: dependency('libuv'))
executable('peer_load', 'peer_load.c', load_sources, dependencies: client)

shared_module('turn_meter', 'turn_meter.c')  # preloaded by stalls.py
