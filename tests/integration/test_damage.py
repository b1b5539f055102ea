"""A damaged data directory: what is named, what is cut, and how to go on.

FILTERD_EVERY_BYTE=1 cuts the journal at every byte, where CI takes a sample; the unit tests always
do, without a daemon.
"""
import os
import shutil

import pytest

from harness import Daemon, models_from, wait_for
from stored import checkpoints, model, replace_model, segments, state_of, ticks

BLOCKS, PER_BLOCK = 3, 3


class Written:
    """A directory that a killed daemon left, with its cursors and states after each block."""

    def __init__(self, folder):
        self.models, self.data = models_from(folder, m=model()), folder / "data"
        self.ends, self.states = [0], [{}]
        with Daemon(self.models, data=self.data) as daemon:
            client = daemon.connect()
            for block in range(BLOCKS):
                client.call("ticks", *ticks(block * PER_BLOCK, PER_BLOCK))
                self.ends.append(client.call("sync")["cursor"])
                self.states.append(state_of(client))
            daemon.kill()

    def start(self, **options):
        return Daemon(self.models, data=self.data, **options)

    def checkpoint(self):
        self.start().stop()

    def refusal(self):
        daemon = self.start(wait=False)
        assert daemon.process.wait(60) == 1
        assert "--recover" in daemon.log
        return daemon.log


@pytest.fixture
def written(tmp_path):
    return Written(tmp_path)


def flip(path, byte):
    content = bytearray(path.read_bytes())
    content[byte] ^= 4
    path.write_bytes(content)


def ticks_taken(daemon):
    return sum(row["seq"] for row in daemon.connect().call("streams"))


@pytest.mark.parametrize("with_checkpoint", [False, True])
def test_a_cut_journal_recovers(written, tmp_path, filterctl, with_checkpoint):
    if with_checkpoint:
        written.checkpoint()
        segments(written.data)[-1].unlink()  # the empty one that this start made
    ends = written.ends
    sample = [0, ends[1] + 5, ends[2], ends[3] - 1]
    for size in range(ends[-1]) if os.environ.get("FILTERD_EVERY_BYTE") else sample:
        data = shutil.copytree(written.data, tmp_path / f"cut-{size}")
        os.truncate(segments(data)[0], size)
        whole = BLOCKS if with_checkpoint else sum(end <= size for end in ends[1:])
        with Daemon(written.models, data=data) as daemon:
            client = daemon.connect()
            assert state_of(client) == written.states[whole]
            assert "was cut short" in daemon.log
            client.call("ticks", *ticks(0, BLOCKS * PER_BLOCK + 1))
            assert client.call("sync")["cursor"] > ends[-1]
            after = state_of(client)
            daemon.kill()
        with Daemon(written.models, data=data) as daemon:
            assert state_of(daemon.connect()) == after
        filterctl("audit", data)


def test_bytes_past_the_last_sync_are_cut(written):
    with open(segments(written.data)[0], "ab") as file:
        file.write(bytes(100))
    with written.start() as daemon:
        assert state_of(daemon.connect()) == written.states[-1]
        assert "torn tail of 100 bytes" in daemon.log and "damaged" not in daemon.log


@pytest.mark.parametrize("block", [1, 2])
def test_a_damaged_block_is_named_and_can_be_given_up(written, filterctl, block):
    segment = segments(written.data)[0]
    flip(segment, written.ends[block] + 40)
    original = segment.read_bytes()
    named = f"{segment} is damaged at byte {written.ends[block]}"
    assert named in written.refusal()
    assert named in filterctl("audit", written.data, status=1).stdout
    assert named in filterctl("run", "--journal", written.data, status=1).stderr
    assert segment.read_bytes() == original

    with written.start(recover=True) as daemon:
        assert ticks_taken(daemon) == (BLOCKS - 1) * PER_BLOCK
    assert (written.data / "damaged" / segment.name).read_bytes() == original
    assert "lost to damage" in filterctl("run", "--journal", written.data).stderr
    filterctl("audit", written.data)
    written.checkpoint()


def test_a_missing_segment_is_named(written):
    with written.start() as daemon:
        client = daemon.connect()
        client.call("ticks", *ticks(BLOCKS * PER_BLOCK, 2))
        client.call("sync")
        daemon.kill()
    segments(written.data)[0].unlink()
    assert "beginning is gone" in written.refusal()
    with written.start(recover=True) as daemon:
        assert ticks_taken(daemon) == 2


def test_damage_that_a_checkpoint_covers_is_reported(written):
    written.checkpoint()
    flip(segments(written.data)[0], 50)
    with written.start() as daemon:
        client = daemon.connect()
        assert state_of(client) == written.states[-1]
        wait_for(lambda: client.call("stats")["storage"]["damaged"] == 1)
        assert "is damaged at byte 0" in daemon.log
        client.call("subscribe", ">", {"from": 0})
        assert "is damaged at byte 0" in client.take("error")[0]["message"]


def test_the_journal_stands_in_for_a_damaged_checkpoint(written):
    written.checkpoint()
    checkpoint, = checkpoints(written.data)
    flip(checkpoint, 5000)
    with written.start() as daemon:
        assert state_of(daemon.connect()) == written.states[-1]
        assert f"{checkpoint} is damaged" in daemon.log
        wait_for((written.data / "damaged" / checkpoint.name).exists)


@pytest.mark.parametrize("deleted", [True, False])
@pytest.mark.parametrize("still_there", [True, False])
def test_a_damaged_model_is_stored_again_if_it_can_be(written, filterctl, still_there, deleted):
    stored, = (written.data / "models").iterdir()
    stored.unlink() if deleted else flip(stored, 70)
    if not still_there:
        replace_model(written.models, model(1))
    assert str(stored) in written.refusal()
    assert str(stored) in filterctl("audit", written.data, status=1).stdout
    for recover in True, None:
        with written.start(recover=recover) as daemon:
            assert state_of(daemon.connect()) == (written.states[-1] if still_there else {})
            assert ("are lost" in daemon.log) == (bool(recover) and not still_there)
    filterctl("audit", written.data)
    assert ("are lost" in filterctl("run", "--journal", written.data).stderr) != still_there


@pytest.mark.parametrize("name", ["synced", "versions"])
def test_a_damaged_sync_mark_or_list_of_versions_costs_nothing(written, name):
    flip(written.data / name, 33)
    assert f"{name} is damaged" in written.refusal()
    with written.start(recover=True) as daemon:
        assert state_of(daemon.connect()) == written.states[-1]
