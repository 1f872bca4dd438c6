# A coarse Figure 1, in seconds.
grid:
  n: 400
  deltas: [0.1, 0.3, 0.5, 0.7, 0.9]
  rho_step: 0.05
  trials: 5
solvers: [amp, unweighted, genie, weighted]
out: runs/figure1_quick.json
