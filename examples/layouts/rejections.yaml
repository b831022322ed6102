# A can that may hang over the edge of a stand. When its middle is past the edge it topples, and the layout is rejected.
#
#   simtake layouts record env_spec=examples/layouts/rejections.yaml output=rejections.jsonl min_layouts=16
env_name: rejections
background: {id: table, registry_name: table}
objects:
- id: stand
  asset: {box: [0.26, 0.26, 0.08]}
  params: {motion: kinematic, colour: [0.36, 0.4, 0.44], initial_pose: {position_xyz: [0.4, 0.0, 0.04]}}
- {id: can, registry_name: can}
- {id: cube, registry_name: cube}
relations:
- {kind: is_anchor, subject: table}
- {kind: is_anchor, subject: stand}
- {kind: 'on', subject: can, reference: stand, params: {overlap: true}}
- {kind: 'on', subject: cube, reference: stand, params: {edge_margin_m: 0.01}}
env_cfg_override:
  viewer: {eye: [1.0, -0.45, 0.55], lookat: [0.4, 0.0, 0.06]}
