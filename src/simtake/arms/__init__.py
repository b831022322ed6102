"""Robot arms: finding an arm in a model, inverse kinematics, and moving the arm and its gripper."""
