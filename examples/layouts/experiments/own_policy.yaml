# A policy of your own, on layouts that are solved at each reset. From the repository's root:
#   simtake evaluate --experiment-config examples/layouts/experiments/own_policy.yaml --allow-code
name: How much miscalibration does a grasp survive?
shared:
  environment:
    type: ../tools_beside_bins.yaml
  policy:
    type: miscalibrated.py:act
  rollout_limit:
    num_episodes: 6
runs:
  slightly off:
    policy:
      params: {error_rad: 0.003}
  badly off:
    policy:
      params: {error_rad: 0.05}
