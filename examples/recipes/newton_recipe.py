"""Four quadrupeds land and squat in Newton, on the CPU. The URDF that Newton simulates is also the stage."""

import sys

import numpy as np
import warp as wp

import simtake

wp.config.enable_backward = False  # Gradients are not needed, and compiling them takes minutes. Set it before Newton.

import newton  # noqa: E402
import newton.examples  # noqa: E402

URDF = newton.examples.get_asset("quadruped.urdf")
BENT = np.outer([1, -1, 1, -1], [0, 0.5, -1.0]).ravel()  # For each leg: hip sideways, hip, knee.
ORIGINS = np.array([(x, y, 0.0) for x in (-0.8, 0.8) for y in (-0.6, 0.6)])
FPS, SUBSTEPS = 60, 16


def build_model():
    """The worlds do not touch each other, so they all stand at the origin and their poses are local already."""
    robot = newton.ModelBuilder()
    robot.default_joint_cfg.target_ke, robot.default_joint_cfg.target_kd = 1500.0, 2.0
    robot.add_urdf(URDF, floating=True, enable_self_collisions=False, ignore_inertial_definitions=True)
    robot.joint_q[2] = 0.7
    scene = newton.ModelBuilder()
    scene.add_ground_plane()
    scene.replicate(robot, len(ORIGINS))
    return scene.finalize(device="cpu")


def simulate(model, seconds):
    """Yield the time and the state of each frame."""
    state, following, control = model.state(), model.state(), model.control()
    newton.eval_fk(model, model.joint_q, model.joint_qd, state)
    solver, collisions = newton.solvers.SolverXPBD(model, iterations=10), newton.CollisionPipeline(model)
    contacts = collisions.contacts()
    targets = control.joint_target_q.numpy().reshape(len(ORIGINS), -1)
    rates = np.linspace(1.5, 3, len(ORIGINS))
    yield 0.0, state
    for frame in range(1, round(seconds * FPS) + 1):
        targets[:, -len(BENT) :] = np.outer(1 - np.cos(rates * frame / FPS), BENT) / 2
        control.joint_target_q.assign(targets.ravel())
        for _ in range(SUBSTEPS):
            state.clear_forces()
            collisions.collide(state, contacts)
            solver.step(state, following, control, contacts, 1 / (FPS * SUBSTEPS))
            state, following = following, state
        yield frame / FPS, state


def record(out, seconds=3.0):
    model = build_model()
    labels = model.body_label[: model.body_count // len(ORIGINS)]
    names = [label.rpartition("/")[2] for label in labels]
    with simtake.record_arrays(names, out, stage=URDF, origins=ORIGINS, fps=FPS) as recorder:
        for time, state in simulate(model, seconds):
            poses = state.body_q.numpy().reshape(len(ORIGINS), len(names), 7)
            recorder.capture(time, poses[..., :3], xyzws=poses[..., 3:])


if __name__ == "__main__":
    folder = sys.argv[1] if len(sys.argv) > 1 else "recordings/newton"
    record(folder)
    print(f"Play it with: simtake studio {folder}")
