nats = dependency('libnats', required: get_option('nats'))
if nats.found()
  daemon_deps += nats
  daemon_sources += files(
    'nats/client.c', 'nats/consumer.c', 'nats/dial.c', 'nats/greeting.c', 'nats/jetstream.c',
    'nats/object_store.c', 'nats/publisher.c', 'nats/schema.c',
    'gateway/alarm_consumer.c',
    'gateway/catalog.c', 'gateway/cursors.c', 'gateway/delivery.c', 'gateway/mirror.c',
    'gateway/model_log.c', 'gateway/parked.c', 'gateway/patterns.c', 'gateway/queries.c',
    'gateway/router.c',
    'partition/alarm_log.c',
    'partition/checkpoints.c', 'partition/reporter.c', 'partition/owner.c', 'partition/sessions.c',
    'partition/rereader.c', 'partition/snapshot.c', 'partition/state.c', 'partition/walks.c',
    'election.c', 'members.c', 'recovery.c', 'replays.c', 'service.c', 'status.c',
  )
else
  daemon_sources += files('absent.c')
endif
