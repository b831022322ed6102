"""Videos and stills, as FFmpeg and Pillow decode them."""

import os
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

import simtake
from simtake.core.arrangement import arrange_one
from simtake.core.diagnostics import collecting
from simtake.core.errors import InputError, UnknownNameError, WriteError
from simtake.core.extras import MissingExtraError
from simtake.core.series import Series
from simtake.render import Renderer, write_pictures
from simtake.render.video import VideoWriter
from simtake.render.writer import write_gif

from picture_scenes import ABOVE, BALL, SIZE, from_above, mask, middle, rolling, scene


def decoded(file):
    with av.open(str(file)) as video:
        frames = [(frame.time, frame.to_ndarray(format="rgb24")) for frame in video.decode(video=0)]
        return [time for time, _ in frames], [picture for _, picture in frames], video.duration / av.time_base


@pytest.fixture
def take(tmp_path):
    return rolling(scene(tmp_path, BALL, ABOVE), (-1, 1, 0), (1, 0, 0))


@pytest.fixture
def filmed():
    """Recorded at 2 Hz: grey levels 40, 120 and 200, and depths."""
    colour = np.broadcast_to(np.array([40, 120, 200], np.uint8)[:, None, None, None], (3, 24, 32, 3))
    depth = np.broadcast_to(np.array([1.0, 2.0, 5.0])[:, None, None], (3, 24, 32))
    channels = {"wrist": Series(np.arange(3) / 2, colour), "depth": Series(np.arange(3) / 2, depth)}
    return rolling(None, (0, 0, 0), (1, 0, 0), channels=channels)


def test_a_videos_frames_show_the_motion_at_their_times(opengl, take, tmp_path):
    assert simtake.export(take, tmp_path / "é 1.MP4", fps=10, camera="above", size=SIZE) == []
    times, frames, duration = decoded(tmp_path / "é 1.MP4")
    assert times == pytest.approx(np.arange(11) / 10)
    assert duration == pytest.approx(1.1)
    for time, frame in zip(times, frames, strict=True):
        assert middle(frame) == from_above(2 * time - 1, 1 - time)


def test_an_object_is_shown_from_the_frame_it_appears_until_the_one_it_is_removed(opengl, tmp_path):
    stage = scene(tmp_path, BALL, ABOVE)
    with simtake.record_arrays(["/World/ball"], tmp_path / "run", stage=stage, usd=False) as recorder:
        for frame in range(60):
            recorder.capture(frame / 60, [[frame / 60, 0, 0]], [[1, 0, 0, 0]])
            if frame in (0, 30, 50):
                recorder.set_property("/World/ball.visibility", frame == 30)
    with simtake.open(tmp_path / "run") as recording:
        simtake.export(recording, tmp_path / "a.mp4", camera="above", size=(80, 60))
    shown = [mask(frame).any() for frame in decoded(tmp_path / "a.mp4")[1]]
    assert shown == [30 <= frame < 50 for frame in range(60)]


def test_a_still_is_the_frame_at_the_start(opengl, take, tmp_path):
    simtake.export(take, tmp_path / "a.png", start=0.75, camera="above", size=SIZE)
    assert middle(np.asarray(Image.open(tmp_path / "a.png"))) == from_above(0.5, 0.25)


def test_a_gif_keeps_time_and_colour_and_needs_no_video_library(opengl, take, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    simtake.export(take, tmp_path / "a.gif", fps=15, camera="above", size=SIZE)
    with Image.open(tmp_path / "a.gif") as gif:
        frames = [(each.info["duration"], np.asarray(each.convert("RGB"))) for each in ImageSequence.Iterator(gif)]
    assert np.cumsum([delay for delay, _ in frames]) == pytest.approx(np.arange(1, 17) * 1000 / 15, abs=5)
    assert middle(frames[5][1]) == from_above(-1 / 3, 2 / 3)
    with Renderer(take, camera="above", size=SIZE) as renderer:
        assert np.abs(frames[5][1].astype(int) - renderer.picture(1 / 3))[mask(frames[5][1])].mean() < 4
    with pytest.raises(MissingExtraError, match=r"\[video\]"):
        simtake.export(take, tmp_path / "a.mp4")


def test_ffmpeg_shows_each_frame_of_a_gif_whole_though_only_changes_are_stored(tmp_path):
    pictures = np.zeros((4, 12, 16, 3), np.uint8)
    pictures[..., 2] = 255
    pictures[0, :3, :2] = pictures[1, 5:9, 7:] = pictures[3, -1, -1] = 255, 0, 0
    pictures[2, 4, 4] = 0
    write_gif(tmp_path / "a.gif", pictures, len(pictures), 10, pictures)
    with av.open(str(tmp_path / "a.gif")) as gif:
        frames = [(each.time, each.to_ndarray(format="rgb24")) for each in gif.decode(video=0)]
    assert [time for time, _ in frames] == pytest.approx([0, 0.1, 0.2, 0.3])
    assert np.array_equal([frame for _, frame in frames], pictures)


def test_a_gif_too_fast_for_browsers_keeps_its_duration(filmed, tmp_path):
    (warning,) = simtake.export(filmed, tmp_path / "a.gif", fps=200, camera="wrist")
    with Image.open(tmp_path / "a.gif") as gif:
        assert [each.info["duration"] for each in ImageSequence.Iterator(gif)] == [500, 500, 20]
    assert "at most 50" in warning


@pytest.mark.parametrize(("name", "levels"), [("wrist", [40, 40, 120, 120, 200]), ("depth", [0, 0, 64, 64, 255])])
def test_an_image_channel_is_written_as_recorded_without_opengl(filmed, tmp_path, monkeypatch, name, levels):
    monkeypatch.setattr("ctypes.CDLL", None)
    simtake.export(filmed, tmp_path / "a.mp4", fps=4, camera=name)
    frames = np.array(decoded(tmp_path / "a.mp4")[1])
    assert frames.shape == (5, 24, 32, 3)
    assert frames.mean(axis=(1, 2, 3)) == pytest.approx(levels, abs=2)


def test_a_take_with_only_images_shows_them_by_default(filmed, tmp_path):
    bare = replace(filmed, paths=(), positions=np.empty((2, 0, 3)), wxyzs=np.empty((2, 0, 4)))
    simtake.export(bare, tmp_path / "a.png", start=0.5)
    assert np.unique(Image.open(tmp_path / "a.png")) == [120]


def test_an_unknown_camera_is_answered_with_the_image_channels_too(filmed, tmp_path):
    with pytest.raises(UnknownNameError, match="Did you mean 'wrist'"):
        simtake.export(filmed, tmp_path / "a.mp4", camera="wirst")
    assert not list(tmp_path.iterdir())


def test_a_clip_between_two_pictures_shows_the_earlier(filmed, tmp_path):
    simtake.export(filmed, tmp_path / "a.png", camera="wrist", start=0.6, end=0.7)
    assert (np.asarray(Image.open(tmp_path / "a.png")) == 120).all()


def test_odd_sides_are_padded_and_said_so(filmed, tmp_path):
    (warning,) = simtake.export(filmed, tmp_path / "a.mp4", fps=2, camera="wrist", size=(33, 25))
    assert decoded(tmp_path / "a.mp4")[1][0].shape == (26, 34, 3)
    assert "34x26" in warning


@pytest.mark.slow
def test_the_writer_keeps_colours_timestamps_and_keyframes(tmp_path):
    colours = np.array([(220, 30, 30), (30, 200, 60), (20, 40, 230), (128, 128, 128)] * 2, np.uint8)
    with VideoWriter(tmp_path / "a.mp4", 30000 / 1001, (1280, 720), keyframe_interval=2) as video:
        for colour in colours:
            video.add(np.broadcast_to(colour, (720, 1280, 3)))
    times, frames, _ = decoded(tmp_path / "a.mp4")
    assert times == pytest.approx(np.arange(8) * 1001 / 30000, abs=1e-9)
    np.testing.assert_allclose([frame[9, 9] for frame in frames], colours, atol=3)
    with av.open(str(tmp_path / "a.mp4")) as file:
        keys = [frame.key_frame for frame in file.decode(video=0)]
    assert all(first or second for first, second in pairwise(keys))


def test_a_failed_video_leaves_no_file(tmp_path):
    with pytest.raises(InputError, match="Frame 1 is"), VideoWriter(tmp_path / "a.mp4", 30, (16, 16)) as video:
        for side in (16, 8):
            video.add(np.zeros((side, side, 3), np.uint8))
    with pytest.raises(WriteError, match="nowhere"), VideoWriter(tmp_path / "nowhere/a.mp4", 30, (16, 16)) as video:
        video.add(np.zeros((16, 16, 3), np.uint8))
    assert not list(tmp_path.iterdir())


def run_export(tmp_path, broken, **variables):
    """`simtake export` in a process whose loader finds empty files in place of some libraries."""
    for library in broken:
        (tmp_path / library).touch()
    stage = scene(tmp_path, BALL.replace("}", "\ndouble radius.timeSamples = {0: 0.2, 9: 0.4}}"))
    kept = {
        name: value for name, value in os.environ.items() if name not in ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY")
    }
    command = [sys.executable, "-m", "simtake", "export", stage, tmp_path / "a.png", "--size", "64x48"]
    environment = kept | {"LD_LIBRARY_PATH": str(tmp_path), "COLUMNS": "999"} | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's loader")
@pytest.mark.slow
class TestLibraries:
    def test_without_any_the_message_says_what_to_install(self, tmp_path):
        result = run_export(tmp_path, ["libEGL.so.1", "libOSMesa.so.8", "libOSMesa.so.6"])
        assert result.returncode and "apt-get install libegl1" in result.stderr and "Traceback" not in result.stderr
        assert not list(tmp_path.glob("*.png"))

    def test_without_egl_osmesa_draws(self, opengl, tmp_path):
        assert run_export(tmp_path, ["libEGL.so.1"]).returncode == 0
        assert mask(np.asarray(Image.open(tmp_path / "a.png"))).any()

    def test_the_one_that_is_asked_for_is_the_only_one_tried(self, tmp_path):
        assert "MUJOCO_GL=egl rules out" in run_export(tmp_path, ["libEGL.so.1"], MUJOCO_GL="egl").stderr


@pytest.mark.slow
def test_importing_starts_neither_mujoco_nor_opengl():
    script = "import sys, simtake.render; sys.exit(bool({'mujoco', 'OpenGL', 'glfw', 'av'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_file_may_be_named_by_text(filmed, tmp_path):
    with collecting() as warnings:
        write_pictures(arrange_one(filmed), str(tmp_path / "a.png"), "png", fps=2, camera="wrist")
    assert warnings == []
    assert np.unique(Image.open(tmp_path / "a.png")) == [40]
