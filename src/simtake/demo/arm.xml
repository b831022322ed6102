<!-- A seven-joint arm with a parallel gripper. It stands on the origin and faces +X. -->
<mujoco model="simtake arm">
  <compiler angle="radian"/>
  <option integrator="implicitfast" cone="elliptic" impratio="10"/>

  <default>
    <joint armature="0.1" damping="1"/>
    <position inheritrange="1"/>
    <default class="shell">
      <geom type="mesh" material="shell" contype="0" conaffinity="0" group="2" density="0"/>
      <default class="graphite">
        <geom material="graphite"/>
      </default>
      <default class="ring">
        <geom type="cylinder" material="accent"/>
      </default>
    </default>
    <default class="collision">
      <geom type="capsule" group="3" density="700"/>
    </default>
    <default class="finger">
      <joint type="slide" axis="0 1 0" range="0 0.042" armature="0.2" damping="10"/>
      <geom type="box" group="3" density="2700" friction="1.2" solref="0.006 1"/>
    </default>
  </default>

  <asset>
    <material name="shell" rgba="0.95 0.95 0.96 1" specular="0.35" shininess="0.6"/>
    <material name="graphite" rgba="0.17 0.18 0.21 1" specular="0.3" shininess="0.4"/>
    <material name="accent" rgba="1 0.45 0.1 1" specular="0.3" shininess="0.5" emission="0.15"/>
    <material name="steel" rgba="0.68 0.7 0.74 1" specular="0.6" shininess="0.7"/>

    <!-- Superspheres: drums with rounded rims, tubes with rounded ends, and blocks with rounded edges. -->
    <mesh name="foot" builtin="supersphere" smoothnormal="true" params="40 1 0.25" scale="0.108 0.108 0.011"/>
    <mesh name="base" builtin="supersphere" smoothnormal="true" params="40 1 0.2" scale="0.082 0.082 0.062"/>
    <mesh name="turret" builtin="supersphere" smoothnormal="true" params="40 1 0.4" scale="0.076 0.076 0.075"/>
    <mesh name="shoulder" builtin="supersphere" smoothnormal="true" params="40 1 0.35" scale="0.08 0.08 0.092"/>
    <mesh name="shoulder_cap" builtin="supersphere" smoothnormal="true" params="40 1 0.6" scale="0.052 0.052 0.012"/>
    <mesh name="upper_root" builtin="supersphere" smoothnormal="true" params="40 1 0.25" scale="0.061 0.061 0.1"/>
    <mesh name="upper_tip" builtin="supersphere" smoothnormal="true" params="40 1 0.3" scale="0.055 0.055 0.095"/>
    <mesh name="elbow" builtin="supersphere" smoothnormal="true" params="40 1 0.35" scale="0.066 0.066 0.076"/>
    <mesh name="elbow_cap" builtin="supersphere" smoothnormal="true" params="40 1 0.6" scale="0.042 0.042 0.01"/>
    <mesh name="fore_root" builtin="supersphere" smoothnormal="true" params="40 1 0.25" scale="0.049 0.049 0.095"/>
    <mesh name="fore_tip" builtin="supersphere" smoothnormal="true" params="40 1 0.3" scale="0.042 0.042 0.09"/>
    <mesh name="wrist" builtin="supersphere" smoothnormal="true" params="40 1 0.35" scale="0.051 0.051 0.058"/>
    <mesh name="wrist_cap" builtin="supersphere" smoothnormal="true" params="40 1 0.6" scale="0.032 0.032 0.008"/>
    <mesh name="neck" builtin="supersphere" smoothnormal="true" params="40 1 0.3" scale="0.04 0.04 0.045"/>
    <mesh name="palm" builtin="supersphere" smoothnormal="true" params="40 0.35 0.35" scale="0.032 0.07 0.028"/>
    <mesh name="knuckle" builtin="supersphere" smoothnormal="true" params="24 0.3 0.3" scale="0.015 0.011 0.012"/>
    <mesh name="finger" builtin="supersphere" smoothnormal="true" params="24 0.3 0.3" scale="0.0115 0.0055 0.033"/>
  </asset>

  <worldbody>
    <body name="base">
      <geom class="graphite" mesh="foot" pos="0 0 0.01"/>
      <geom class="shell" mesh="base" pos="0 0 0.068"/>
      <geom class="graphite" type="cylinder" size="0.072 0.014" pos="0 0 0.136"/>
      <geom class="ring" size="0.076 0.004" pos="0 0 0.134"/>
      <geom class="collision" type="cylinder" size="0.082 0.06" pos="0 0 0.06"/>
      <body name="turret" pos="0 0 0.14">
        <joint name="turret" axis="0 0 1" range="-2.95 2.95"/>
        <geom class="shell" mesh="turret" pos="0 0 0.066"/>
        <geom class="collision" type="cylinder" size="0.076 0.06" pos="0 0 0.065"/>
        <body name="shoulder" pos="0 0 0.145">
          <joint name="shoulder" axis="0 1 0" range="-1.9 1.9"/>
          <geom class="graphite" mesh="shoulder" zaxis="0 1 0"/>
          <geom class="ring" size="0.057" fromto="0 -0.0925 0 0 0.0925 0"/>
          <geom class="shell" mesh="shoulder_cap" pos="0 0.092 0" zaxis="0 1 0"/>
          <geom class="shell" mesh="shoulder_cap" pos="0 -0.092 0" zaxis="0 1 0"/>
          <geom class="shell" mesh="upper_root" pos="0 0 0.11"/>
          <geom class="graphite" type="cylinder" size="0.05 0.014" pos="0 0 0.214"/>
          <geom class="collision" size="0.062" fromto="0 0 0 0 0 0.16"/>
          <body name="upper_arm" pos="0 0 0.214">
            <joint name="upper_arm" axis="0 0 1" range="-2.95 2.95"/>
            <geom class="shell" mesh="upper_tip" pos="0 0 0.092"/>
            <geom class="collision" size="0.055" fromto="0 0 0.04 0 0 0.15"/>
            <body name="elbow" pos="0 0 0.176">
              <joint name="elbow" axis="0 1 0" range="-0.1 2.45"/>
              <geom class="graphite" mesh="elbow" zaxis="0 1 0"/>
              <geom class="ring" size="0.0465" fromto="0 -0.0765 0 0 0.0765 0"/>
              <geom class="shell" mesh="elbow_cap" pos="0 0.076 0" zaxis="0 1 0"/>
              <geom class="shell" mesh="elbow_cap" pos="0 -0.076 0" zaxis="0 1 0"/>
              <geom class="shell" mesh="fore_root" pos="0 0 0.1"/>
              <geom class="graphite" type="cylinder" size="0.039 0.013" pos="0 0 0.198"/>
              <geom class="collision" size="0.05" fromto="0 0 0 0 0 0.15"/>
              <body name="forearm" pos="0 0 0.198">
                <joint name="forearm" axis="0 0 1" range="-2.95 2.95"/>
                <geom class="shell" mesh="fore_tip" pos="0 0 0.088"/>
                <geom class="collision" size="0.042" fromto="0 0 0.04 0 0 0.14"/>
                <body name="wrist" pos="0 0 0.172">
                  <joint name="wrist" axis="0 1 0" range="-2.1 2.1"/>
                  <geom class="graphite" mesh="wrist" zaxis="0 1 0"/>
                  <geom class="ring" size="0.036" fromto="0 -0.0585 0 0 0.0585 0"/>
                  <geom class="shell" mesh="wrist_cap" pos="0 0.058 0" zaxis="0 1 0"/>
                  <geom class="shell" mesh="wrist_cap" pos="0 -0.058 0" zaxis="0 1 0"/>
                  <geom class="shell" mesh="neck" pos="0 0 0.055"/>
                  <geom class="collision" size="0.042" fromto="0 0 0 0 0 0.055"/>
                  <body name="hand" pos="0 0 0.1">
                    <joint name="hand" axis="0 0 1" range="-3.05 3.05"/>
                    <geom class="ring" size="0.035 0.004" pos="0 0 0.001"/>
                    <geom class="shell" type="cylinder" size="0.029 0.008" pos="0 0 0.01" material="steel"/>
                    <geom class="graphite" mesh="palm" pos="0 0 0.042"/>
                    <geom class="shell" type="box" size="0.008 0.058 0.002" pos="0 0 0.069" material="steel"/>
                    <geom class="collision" type="box" size="0.03 0.068 0.026" pos="0 0 0.042" density="1400"/>
                    <body name="left_finger" pos="0 0 0.07">
                      <joint name="left_finger" class="finger"/>
                      <geom class="shell" mesh="knuckle" pos="0 0.012 0.01"/>
                      <geom class="shell" mesh="finger" pos="0 0.0075 0.037"/>
                      <geom class="ring" type="box" size="0.009 0.0015 0.015" pos="0 0.0015 0.052"/>
                      <geom class="finger" size="0.011 0.006 0.033" pos="0 0.006 0.037"/>
                    </body>
                    <body name="right_finger" pos="0 0 0.07" quat="0 0 0 1">
                      <joint name="right_finger" class="finger"/>
                      <geom class="shell" mesh="knuckle" pos="0 0.012 0.01"/>
                      <geom class="shell" mesh="finger" pos="0 0.0075 0.037"/>
                      <geom class="ring" type="box" size="0.009 0.0015 0.015" pos="0 0.0015 0.052"/>
                      <geom class="finger" size="0.011 0.006 0.033" pos="0 0.006 0.037"/>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>

  <equality>
    <joint name="fingers" joint1="right_finger" joint2="left_finger" solref="0.005 1" solimp="0.98 0.999 0.001"/>
  </equality>

  <actuator>
    <position name="turret" joint="turret" kp="4000" kv="300" forcerange="-120 120"/>
    <position name="shoulder" joint="shoulder" kp="4000" kv="300" forcerange="-120 120"/>
    <position name="upper_arm" joint="upper_arm" kp="2500" kv="180" forcerange="-70 70"/>
    <position name="elbow" joint="elbow" kp="2500" kv="180" forcerange="-70 70"/>
    <position name="forearm" joint="forearm" kp="800" kv="50" forcerange="-30 30"/>
    <position name="wrist" joint="wrist" kp="800" kv="50" forcerange="-30 30"/>
    <position name="hand" joint="hand" kp="500" kv="30" forcerange="-20 20"/>
    <position name="gripper" joint="left_finger" kp="900" kv="40" forcerange="-40 40"/>
  </actuator>

  <keyframe>
    <key name="home" qpos="0 0 0 1.6 0 1.54 0 0.042 0.042" ctrl="0 0 0 1.6 0 1.54 0 0.042"/>
  </keyframe>
</mujoco>
