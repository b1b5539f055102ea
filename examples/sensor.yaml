# A room's temperature and its rate of change, from a noisy thermometer that sometimes spikes.
format: 1
fields: [temperature]
state: [level, rate]
params:
  usual: 21                                     # degrees, to which the room returns
  drive: {value: 0.02, fit: true, min: 0}       # how fast the rate changes
  noise: {value: 0.25, fit: true, min: 0}       # the thermometer's deviation, in degrees
signal:
  a0: [0, 0.002 * usual]
  a1: [[0, 1], [-0.002, -0.1]]
  b1: [[0], [drive]]
samples: {H: [[1, 0]], R: noise^2}
prior: {mean: [temperature, 0], cov: {diag: [4, 0.002]}}
gate: {sigmas: 5, recover: 5}                   # skip a spike, but follow a lasting jump
alarms: {silent: 60s, hot: level > 24}
filterformer: {window: 30}
