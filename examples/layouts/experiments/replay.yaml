# Two policies on the same recorded layouts. From the repository's root:
#   simtake layouts record env_spec=examples/layouts/tools_beside_bins.yaml output=outputs/tools.jsonl min_layouts=16
#   simtake evaluate --experiment-config examples/layouts/experiments/replay.yaml --output-base-dir outputs/evaluation
name: Tools beside bins
shared:
  environment:
    type: ../tools_beside_bins.yaml
  environment_builder:
    placement_layouts_path: outputs/tools.jsonl
runs:
  scripted:
    policy:
      type: scripted_pick_and_place
  baseline:
    policy:
      type: zero_action
    rollout_limit:
      num_episodes: 3
