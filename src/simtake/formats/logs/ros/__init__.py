"""ROS 1 and ROS 2 bags. `reader` makes `JointLog`s of their joint states, transforms and images."""
