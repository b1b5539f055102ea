nats = dependency('libnats', required: get_option('nats'))
if nats.found()
  daemon_deps += nats
  daemon_sources += files(
    'appender.c', 'bookmarks.c', 'bus.c', 'catalog.c', 'checkpoints.c', 'couriers.c', 'cursor.c',
    'delivery.c', 'dial.c', 'draft.c', 'estimates.c', 'intake.c', 'interest.c', 'ledger.c',
    'machine.c', 'members.c', 'mirror.c', 'saved.c',
    'partition.c', 'questions.c', 'records.c', 'reruns.c', 'service.c',
    'sessions.c', 'shelf.c', 'snapshot.c', 'status.c', 'stubs.c', 'trunk.c', 'wire.c',
  )
else
  daemon_sources += files('absent.c')
endif
