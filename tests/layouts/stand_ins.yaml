# Shapes that stand in for Arena's assets, whose meshes are not distributed with its specs.
# Sizes and offsets are such that the poses which Arena recorded rest on these tables.

franka_ik: {registry_name: arm, offset: [0, 0, 0.53]}  # Level with the office table, so that it reaches the cubes.
droid_abs_joint_pos: {registry_name: arm}

# Tops at z = 0.003 and z = 0.530645.
table_oak_robolab: {asset: {box: [0.7, 1.0, 0.04]}, offset: [0.55, 0, -0.017], colour: [0.8, 0.66, 0.48]}
office_table_background: {asset: {box: [1.8, 0.8, 0.04]}, offset: [0, 0, 0.510645], colour: [0.85, 0.85, 0.82]}

dex_cube: {asset: {box: [0.048, 0.048, 0.048]}, mass: 0.05, colour: [0.85, 0.25, 0.2]}
kinematic_bowl_ycb_robolab: {registry_name: bowl, scale: 0.6, offset: [0, 0, -0.029], motion: kinematic}

# The spec scales the container by [0.3, 0.3, 0.2].
container_f24_vomp_robolab: {registry_name: bin, scale: [2.4, 2.16, 5], colour: [0.9, 0.5, 0.15]}
bin_b04_vomp_robolab: {registry_name: bin}
spring_clamp_ycb_robolab: {registry_name: clamp, offset: [0, 0, -0.018]}
hammer_7_handal_robolab: {registry_name: hammer, offset: [0, 0, -0.017]}
hammer_8_handal_robolab: {registry_name: hammer, offset: [0, 0, -0.015], colour: [0.12, 0.12, 0.14]}
cordless_drill_ycb_robolab: {registry_name: drill, offset: [0, 0, -0.028]}

wood_hammer_robolab: {registry_name: hammer, colour: [0.7, 0.52, 0.3]}
red_hammer_robolab: {registry_name: hammer}
blue_hammer_robolab: {registry_name: hammer, colour: [0.16, 0.38, 0.75]}
clamp_ycb_robolab: {registry_name: clamp}

lizard_figurine_hot3d_robolab: {asset: {box: [0.1, 0.04, 0.03]}, mass: 0.04, colour: [0.3, 0.6, 0.25]}
grey_bin_robolab: {registry_name: bin, colour: [0.5, 0.52, 0.55]}
ceramic_mug_hot3d_robolab: {registry_name: mug}
keyboard_hot3d_robolab: {registry_name: keyboard}
glasses_hot3d_robolab: {asset: {box: [0.04, 0.13, 0.03]}, mass: 0.03, colour: [0.25, 0.18, 0.12]}
dry_erase_marker_ycb_robolab: {registry_name: marker}
remote_control_hot3d_robolab: {asset: {box: [0.15, 0.04, 0.02]}, mass: 0.1, colour: [0.15, 0.15, 0.17]}
smartphone_hot3d_robolab: {registry_name: phone}
wooden_bowl_hot3d_robolab: {registry_name: bowl, mass: 0.15, colour: [0.7, 0.52, 0.3]}
spoon_big_vomp_robolab: {asset: {box: [0.18, 0.035, 0.012]}, mass: 0.05, colour: [0.7, 0.73, 0.78]}
computer_mouse_hot3d_robolab: {registry_name: mouse}
yogurt_cup_hope_robolab: {asset: {cylinder: [0.065, 0.055]}, mass: 0.12, colour: [0.95, 0.9, 0.92]}
granola_bars_hope_robolab: {asset: {box: [0.12, 0.04, 0.03]}, mass: 0.1, colour: [0.85, 0.65, 0.2]}
