"""Sharing a time limit among the stages of a call."""

import pytest

from jaxmlp.runtime import Supervisor


@pytest.mark.parametrize(
    ("has_checkpoint", "builds_on", "seconds"),
    [(False, True, 6000), (True, False, 6000), (True, True, 10_000)],
)
def test_a_stage_gets_its_share_unless_a_resumed_call_needs_it_whole(
    has_checkpoint, builds_on, seconds, tmp_path
):
    checkpoint = tmp_path / "checkpoint" if has_checkpoint else None
    with Supervisor(10_000, False, checkpoint) as supervisor:
        with supervisor.within(0.6, builds_on=builds_on):
            assert supervisor.seconds_left() == pytest.approx(seconds, rel=0.01)
        assert supervisor.seconds_left() == pytest.approx(10_000, rel=0.01)
