<!-- What surrounds the arms: the floor, the light, and the looks of the tables. -->
<mujoco model="simtake demo">
  <compiler angle="radian"/>
  <!-- With an elliptic cone and a high impratio, a held cube does not creep out of the fingers. -->
  <option timestep="0.002" integrator="implicitfast" cone="elliptic" impratio="10"/>

  <visual>
    <global offwidth="1920" offheight="1080"/>
    <headlight ambient="0.32 0.32 0.34" diffuse="0.25 0.25 0.25" specular="0 0 0"/>
    <quality shadowsize="8192"/>
    <map shadowclip="0.8"/>
    <rgba haze="0.33 0.38 0.46 1"/>
  </visual>

  <asset>
    <texture name="room_sky" type="skybox" builtin="gradient" rgb1="0.62 0.68 0.78" rgb2="0.1 0.13 0.19"
             width="64" height="64"/>
    <texture name="room_floor" type="2d" builtin="flat" mark="edge" rgb1="0.33 0.38 0.46" rgb2="0.33 0.38 0.46"
             markrgb="0.45 0.5 0.59" width="128" height="128"/>
    <material name="room_floor" texture="room_floor" texrepeat="4 4" texuniform="true" specular="0"/>
    <material name="room_cube" specular="0.2" shininess="0.4" emission="0.25"/>
    <material name="table_top" rgba="0.85 0.73 0.57 1" specular="0.1" shininess="0.2"/>
    <material name="table_mat" rgba="0.16 0.155 0.15 1" specular="0.05" shininess="0.1"/>
    <material name="table_frame" rgba="0.12 0.13 0.15 1" specular="0.2" shininess="0.3"/>
  </asset>

  <worldbody>
    <light name="sun" type="directional" pos="2 1.5 5" dir="-0.35 -0.3 -1" diffuse="0.55 0.53 0.5"
           specular="0.2 0.2 0.2"/>
    <light name="fill" type="directional" pos="2 -4 3" dir="-0.3 0.8 -0.45" diffuse="0.2 0.22 0.26"
           specular="0.05 0.05 0.05" castshadow="false"/>
    <geom name="floor" type="plane" size="12 12 0.5" material="room_floor"/>
  </worldbody>
</mujoco>
