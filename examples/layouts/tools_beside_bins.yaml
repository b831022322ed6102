# Four tools beside two bins, in front of the arm. The task is to put the hammer in the blue bin.
#
#   simtake layouts record env_spec=examples/layouts/tools_beside_bins.yaml output=tools.jsonl min_layouts=16
env_name: tools_beside_bins
embodiment: {id: arm, registry_name: arm}
background: {id: table, registry_name: table}
objects:
- {id: blue_bin, registry_name: bin}
- {id: orange_bin, registry_name: small_bin}
- {id: hammer, registry_name: hammer}
- {id: screwdriver, registry_name: screwdriver}
- {id: wrench, registry_name: wrench}
- {id: clamp, registry_name: clamp}
relations:
- {kind: is_anchor, subject: table}
- {kind: 'on', subject: blue_bin, reference: table}
- {kind: 'on', subject: orange_bin, reference: table}
- {kind: 'on', subject: hammer, reference: table}
- {kind: 'on', subject: screwdriver, reference: table}
- {kind: 'on', subject: wrench, reference: table}
- {kind: 'on', subject: clamp, reference: table}
- {kind: position_limits_box, subject: blue_bin, params: {x_limits: [0.36, 0.48], y_limits: [0.26, 0.34]}}
- {kind: position_limits_box, subject: orange_bin, params: {x_limits: [0.36, 0.48], y_limits: [-0.34, -0.26]}}
- {kind: next_to, subject: hammer, reference: blue_bin, params: {side: negative_y, distance_m: 0.07}}
- {kind: next_to, subject: screwdriver, reference: blue_bin, params: {side: positive_x, distance_m: 0.03}}
- {kind: next_to, subject: wrench, reference: orange_bin, params: {side: positive_x, distance_m: 0.04}}
- {kind: next_to, subject: clamp, reference: orange_bin, params: {side: negative_x, distance_m: 0.04}}
env_cfg_override:
  viewer: {eye: [1.8, -0.7, 1.1], lookat: [0.3, 0.0, 0.19]}
placer_params:
  random_yaw_init: true
task:
  composition: atomic
  description: Put the hammer in the blue bin.
  subtasks:
  - {kind: PickAndPlaceTask, params: {pick_up_object: hammer, destination_location: blue_bin, background_scene: table}}
