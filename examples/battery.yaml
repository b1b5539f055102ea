# A lithium cell's state of charge, from its terminal voltage and its current.
# The cell is an open-circuit voltage, a resistance and one RC pair. The values are illustrative.
format: 1
fields: [volts, amps]                    # amps is positive while it discharges
observe: {terminal: volts}               # so amps is an input
state: [charge, lag]                     # from 0 to 1; the RC pair's voltage
params:
  amp_hours: 2.5
  r0: {value: 0.03, fit: true, min: 0}   # ohms
  r1: {value: 0.02, fit: true, min: 0}
  settle: {value: 40, fit: true, min: 1} # seconds
  noise: {value: 0.01, fit: true, min: 0}
signal:
  a0: [-amps / (3600 * amp_hours), (r1 * amps - lag) / settle]
  b1: {diag: [2e-4, 5e-4]}
samples:                                 # flat in the middle, and steep near empty and full
  h0: 3.4 + 0.55 * charge + 0.25 * charge^4 - 0.4 / (1 + exp(25 * charge - 1)) - lag - r0 * amps
  R: noise^2
  tails: 4
prior: {mean: [0.55, 0], cov: {diag: [0.2^2, 0.01^2]}}
outputs: {percent: 100 * charge}
alarms: {low: charge < 0.15}
