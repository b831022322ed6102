"""Robot arms: finding one in a model, and steering its gripper."""
