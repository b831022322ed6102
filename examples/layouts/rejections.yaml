# A hammer that may hang over the edge of a small stand. When its heavy head is too far out it tips off, and the
# layout is rejected.
#
#   simtake layouts record env_spec=examples/layouts/rejections.yaml output=rejections.jsonl min_layouts=16
env_name: rejections
background: {id: table, registry_name: table}
objects:
- id: stand
  asset: {box: [0.14, 0.14, 0.08]}
  params: {motion: kinematic, colour: [0.36, 0.4, 0.44], initial_pose: {position_xyz: [0.4, 0.0, 0.04]}}
- {id: hammer, registry_name: hammer}
relations:
- {kind: is_anchor, subject: table}
- {kind: is_anchor, subject: stand}
- {kind: 'on', subject: hammer, reference: stand, params: {overlap: true}}
placer_params:
  random_yaw_init: true
env_cfg_override:
  viewer: {eye: [0.9, -0.35, 0.45], lookat: [0.4, 0.0, 0.06]}
