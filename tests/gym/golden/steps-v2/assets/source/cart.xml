<mujoco model="cart">
  <option timestep="0.25" gravity="0 0 0"/>
  <worldbody>
    <body name="cart"><joint name="x" type="slide" axis="1 0 0"/><geom size="0.1" mass="1"/></body>
    <body name="goal" pos="0 1 0"><geom size="0.1" contype="0" conaffinity="0"/></body>
  </worldbody>
  <actuator><motor name="push" joint="x"/></actuator>
</mujoco>
