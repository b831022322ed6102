"""A recording whose values say where they are from, and a worker that checks them."""

import numpy as np
from numpy.testing import assert_array_equal

import simtake

STILL = np.array([[1.0, 0, 0, 0]])


def picture(episode, step):
    return np.random.default_rng([episode, step]).integers(0, 255, (48, 48, 3), np.uint8)


def record_counting(folder, lengths=(6, 9, 4), first=0, **options):
    """Step k of episode e sees 100 e + k, and a picture at every other step. Its action is the negative of that."""
    with simtake.record_arrays(["/World/a"], folder, fps=10, usd=False, **options) as recorder:
        for episode, length in enumerate(lengths, first):
            for step in range(length):
                seen = np.full(2, 100.0 * episode + step, np.float32)
                recorder.capture(step / 10, [[step, 0, 0]], STILL, channels={"observation/state": seen})
                recorder.log("actions", -seen)
                if step % 2 == 0:
                    recorder.log("observation/wrist", picture(episode, step))
                if step == 0:
                    recorder.log("instruction", f"task {episode}")
            recorder.end_episode(success=episode != 1)
    return folder


INHERITED = []
"""What a forked worker reads."""


def read_shuffled(seed, given=None):
    dataset, recording, take = given or INHERITED
    for index in np.random.default_rng(seed).integers(0, len(dataset), 200):
        episode, step = divmod(int((item := dataset[index])["observation/state"][0, 0]), 100)
        assert_array_equal(item["observation/wrist"][0], picture(episode, step - step % 2))
        assert recording[episode].positions[step][0, 0] == step
    return len(recording), take.number, take.positions[3][0, 0]
