# An outdoor temperature: a slow level, a daily cycle and weather that passes within hours.
format: 1
time_unit: 1h
fields: [temperature]
state: [level, daily, daily_ahead, weather]
params:
  period: 24
  drift: {value: 0.1, fit: true, min: 0}        # of the level, in degrees per root hour
  change: {value: 0.05, fit: true, min: 0}      # of the cycle's size and phase
  memory: {value: 6, fit: true, min: 0.1}       # hours for which the weather lasts
  gusts: {value: 0.4, fit: true, min: 0}
  noise: {value: 0.3, fit: true, min: 0}
signal:
  a1:                                           # the middle pair turns once a period
    - [0, 0, 0, 0]
    - [0, 0, 2 * pi / period, 0]
    - [0, -2 * pi / period, 0, 0]
    - [0, 0, 0, -1 / memory]
  b1: {diag: [drift, change, change, gusts]}
samples: {H: [[1, 1, 0, 1]], R: noise^2}
prior:
  mean: [temperature, 0, 0, 0]
  cov: {diag: [100, 25, 25, gusts^2 * memory / 2]}
outputs: {denoised: level + daily + weather}
