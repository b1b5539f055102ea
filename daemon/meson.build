daemon_sources = files(
  'main.c', 'server.c', 'services.c',
  'base/config.c', 'base/listener.c', 'base/log.c', 'base/settings.c', 'base/tokens.c',
  'hub/crew.c', 'hub/feed.c', 'hub/flush.c', 'hub/hub.c', 'hub/index.c',
  'hub/lane.c', 'hub/lookup.c', 'hub/mirror.c', 'hub/models.c',
  'hub/saved.c', 'hub/spool.c', 'hub/stats.c', 'hub/streams.c', 'hub/submit.c', 'hub/table.c',
  'hub/trail.c', 'hub/workshop.c',
  'models/scan.c', 'models/watcher.c',
  'query/lists.c', 'query/stats.c', 'query/stream.c',
  'rpc/connection.c', 'rpc/methods.c', 'rpc/outbox.c', 'rpc/service.c', 'rpc/subscription.c',
  'rpc/columns.c', 'rpc/remote.c', 'rpc/replies.c', 'rpc/ticks.c', 'rpc/transport.c',
)
daemon_deps = [proto, dependency('libuv'), dependency('gnutls'), dependency('libsystemd')]

subdir('storage')
subdir('web')
subdir('cluster')

filterd = executable('filterd', daemon_sources, dependencies: daemon_deps, install: true)
