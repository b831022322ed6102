# Six small things dropped into a bowl. The bowl is kinematic, so they cannot push it away.
#
#   simtake layouts record env_spec=examples/layouts/bowl_clutter.yaml output=bowl.jsonl min_layouts=16
env_name: bowl_clutter
background: {id: table, registry_name: table}
objects:
- {id: bowl, registry_name: bowl, params: {motion: kinematic, initial_pose: {position_xyz: [0.4, 0.0, 0.0]}}}
- {id: red_cube, registry_name: cube}
- {id: blue_cube, registry_name: cube, params: {colour: [0.2, 0.4, 0.85]}}
- {id: yellow_cube, registry_name: cube, params: {scale: 0.8, colour: [0.95, 0.75, 0.2]}}
- {id: ball, registry_name: ball}
- {id: eraser, asset: {box: [0.055, 0.025, 0.015]}, params: {mass: 0.03, colour: [0.95, 0.6, 0.7]}}
- {id: spool, asset: {cylinder: [0.036, 0.036, 0.04]}, params: {mass: 0.04, colour: [0.95, 0.94, 0.9]}}
relations:
- {kind: is_anchor, subject: table}
- {kind: is_anchor, subject: bowl}
- {kind: clutter_on, subject: red_cube, reference: bowl, params: {spread: 0.55}}
- {kind: clutter_on, subject: blue_cube, reference: bowl, params: {spread: 0.55}}
- {kind: clutter_on, subject: yellow_cube, reference: bowl, params: {spread: 0.55}}
- {kind: clutter_on, subject: ball, reference: bowl, params: {spread: 0.55}}
- {kind: clutter_on, subject: eraser, reference: bowl, params: {spread: 0.55}}
- {kind: clutter_on, subject: spool, reference: bowl, params: {spread: 0.55}}
env_cfg_override:
  viewer: {eye: [0.8, -0.25, 0.5], lookat: [0.4, 0.0, 0.03]}
