# Thirteen objects on a desk, with no robot: one on another, some in containers, and the rest anywhere.
#
#   simtake layouts record env_spec=examples/layouts/desk.yaml output=desk.jsonl min_layouts=16
env_name: desk
external_yaml: desk_objects.yaml
relations:
- {kind: is_anchor, subject: table}
- {kind: 'on', subject: keyboard, reference: table}
- {kind: 'on', subject: mouse, reference: table}
- {kind: 'on', subject: book, reference: table}
- {kind: 'on', subject: notebook, reference: table}
- {kind: 'on', subject: mug, reference: table}
- {kind: 'on', subject: can, reference: table}
- {kind: 'on', subject: tray, reference: table}
- {kind: 'on', subject: red_marker, reference: table}
- {kind: 'on', subject: pot, reference: table}
- {kind: 'on', subject: sticky_notes, reference: table}
- {kind: 'on', subject: phone, reference: book, params: {edge_margin_m: 0.005}}
- {kind: inside, subject: blue_marker, reference: tray}
- {kind: inside, subject: ball, reference: pot}
- {kind: position_limits_box, subject: keyboard, params: {x_limits: [0.0, 0.25], y_limits: [-0.1, 0.2]}}
- {kind: next_to, subject: mouse, reference: keyboard, params: {side: negative_y, distance_m: 0.06}}
placer_params:
  random_yaw_init: true
