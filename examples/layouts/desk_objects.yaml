# The table and the thirteen objects of desk.yaml, which includes this file.
background: {id: table, registry_name: table}
objects:
- {id: keyboard, registry_name: keyboard}
- {id: mouse, registry_name: mouse}
- {id: book, registry_name: book, params: {scale: [1.3, 1.4, 1.2]}}
- {id: phone, registry_name: phone}
- {id: notebook, registry_name: book, params: {scale: [0.9, 0.9, 0.5], colour: [0.15, 0.3, 0.5]}}
- {id: mug, registry_name: mug}
- {id: can, registry_name: can}
- {id: tray, registry_name: tray}
- {id: blue_marker, registry_name: marker}
- {id: red_marker, registry_name: marker, params: {colour: [0.8, 0.15, 0.15]}}
- {id: pot, registry_name: small_bin}
- {id: ball, registry_name: ball}
- {id: sticky_notes, asset: {box: [0.075, 0.075, 0.012]}, params: {mass: 0.04, colour: [0.98, 0.88, 0.35]}}
