daemon_sources = files(
  'local.c', 'main.c', 'server.c', 'services.c',
  'base/config.c', 'base/listener.c', 'base/log.c', 'base/prometheus.c', 'base/settings.c',
  'base/tokens.c',
  'hub/admission.c', 'hub/batch.c', 'hub/health.c', 'hub/hub.c', 'hub/lifecycle.c',
  'hub/model.c', 'hub/patterns.c', 'hub/pubsub.c', 'hub/recent.c', 'hub/spool.c',
  'hub/condition.c', 'hub/refusals.c', 'hub/stats.c', 'hub/workers.c',
  'hub/deliver.c', 'hub/models.c', 'hub/streams.c', 'hub/submit.c',
  'hub/background.c', 'hub/queue.c',
  'models/scan.c', 'models/watcher.c',
  'query/lists.c', 'query/query.c', 'query/ranking.c', 'query/stats.c', 'query/stream.c',
  'rpc/connection.c', 'rpc/methods.c', 'rpc/outbox.c', 'rpc/replies.c', 'rpc/service.c',
  'rpc/transport.c',
)
daemon_deps = [proto, dependency('libuv'), dependency('gnutls'), dependency('libsystemd')]

foreach folder : ['inputs/json', 'inputs/line', 'inputs/mqtt', 'inputs/rpc', 'outputs/events',
                  'outputs/line', 'outputs/mqtt', 'outputs/rpc', 'outputs/webhook', 'mqtt',
                  'outputs/history', 'storage', 'cluster', 'web']
  subdir(folder)
endforeach

filterd = executable('filterd', daemon_sources, dependencies: daemon_deps, install: true)
