import pytest
from pxr import Usd

from simtake import SimtakeError, Timeline


@pytest.fixture
def timeline():
    stage = Usd.Stage.CreateInMemory()
    stage.SetTimeCodesPerSecond(120)
    stage.SetFramesPerSecond(30)
    stage.SetStartTimeCode(60)
    return Timeline(stage)


def test_subscribers_see_each_change_once_and_a_step_before_it_advances(timeline):
    seen = []
    unsubscribe = timeline.subscribe(lambda event: seen.append((event, timeline.frame, timeline.is_playing)))
    for call in "stop pause play play step step pause pause".split():  # noqa: SIM905
        getattr(timeline, call)()
    timeline.set_time(2.0)
    timeline.stop()
    unsubscribe()
    unsubscribe()
    timeline.play()
    assert seen == [
        ("play", 15, True),
        ("step", 15, True),
        ("step", 16, True),
        ("pause", 17, False),
        ("seek", 60, False),
        ("stop", 60, False),
    ]
    assert (timeline.time, timeline.fps) == (0.5, 30)


def test_steps_do_not_drift(timeline):
    timeline.set_time(0)
    for frame in range(3000):
        assert timeline.frame == frame
        timeline.step()
    assert timeline.time == 100
    assert not timeline.is_playing and not timeline.is_stopped


def test_a_subscriber_that_stops_the_timeline_leaves_it_at_the_start(timeline):
    timeline.subscribe(lambda event: event == "step" and timeline.stop())
    timeline.step()
    assert timeline.is_stopped and timeline.time == 0.5


def test_bad_input_is_named(timeline):
    with pytest.raises(SimtakeError, match=r"Usd\.Stage"):
        Timeline("scene.usd")
    with pytest.raises(SimtakeError, match="finite"):
        timeline.set_time(float("nan"))
