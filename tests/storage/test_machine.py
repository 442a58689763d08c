"""Default memory, threads and scratch. The control groups are plain files that the tests write."""

import os
import tempfile

import pytest

from ooc_storage.fs import mounts
from ooc_storage.runtime import scratch
from ooc_storage.runtime.resources import Resources

MIB = 1 << 20
NO_LIMIT_IN_V1 = 9223372036854771712


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Writes the files of a machine with 64 cores. `{top}` in them stands for their folder."""
    top = tmp_path / "a machine"
    monkeypatch.setattr(mounts, "PROC_SELF", top)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(64), raising=False)

    def write(files):
        for name, content in files.items():
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            text = str(content).format(top=str(top).replace(" ", r"\040"))
            (top / name).write_text(text + "\n")

    return write


V2_MOUNT = "30 23 0:26 / {top}/cg rw shared:4 - cgroup2 cgroup2 rw"
GROUPS = {
    "v2, its own group": {
        "cgroup": "0::/system.slice/a:b.service",
        "mountinfo": V2_MOUNT,
        "cg/system.slice/a:b.service/memory.max": 300 * MIB,
        "cg/system.slice/a:b.service/memory.stat": f"anon {60 * MIB}\nfile 9999\nshmem {40 * MIB}",
        "cg/system.slice/a:b.service/cpu.max": "150000 100000",
        "cg/system.slice/other.service/memory.max": MIB,
    },
    "v2, an ancestor with other processes": {
        "cgroup": "0::/job/step",
        "mountinfo": V2_MOUNT,
        "cg/job/memory.max": "max",
        "cg/job/memory.high": 900 * MIB,
        "cg/job/memory.stat": f"anon {700 * MIB}",
        "cg/job/cpu.max": "200000 100000",
        "cg/job/step/memory.max": 500 * MIB,
        "cg/job/step/memory.stat": f"anon {100 * MIB}",
        "cg/job/step/cpu.max": "max 100000",
    },
    "v2, a container": {
        "cgroup": "0::/",
        "mountinfo": V2_MOUNT,
        "cg/memory.max": 200 * MIB,
        "cg/cpu.max": "100000 50000",
    },
    "v1, Slurm": {
        "cgroup": "5:cpuset:/other\n4:memory:/job/step\n3:cpu,cpuacct:/job\n0::/",
        "mountinfo": "31 23 0:27 / {top}/mem rw - cgroup cgroup rw,memory\n"
        "32 23 0:28 / {top}/cpu rw - cgroup cgroup rw,cpu,cpuacct\n" + V2_MOUNT,
        "mem/job/memory.limit_in_bytes": 300 * MIB,
        "mem/job/memory.stat": f"rss 0\ntotal_rss {100 * MIB}",
        "mem/job/step/memory.limit_in_bytes": NO_LIMIT_IN_V1,
        "cpu/cpu.cfs_quota_us": -1,
        "cpu/cpu.cfs_period_us": 100000,
        "cpu/job/cpu.cfs_quota_us": 200000,
        "cpu/job/cpu.cfs_period_us": 100000,
        "cpu/other/cpu.cfs_quota_us": 100000,
        "cpu/other/cpu.cfs_period_us": 100000,
    },
    "v1, a container that is told the host's path": {
        "cgroup": "4:memory:/docker/1\n3:cpu:/elsewhere",
        "mountinfo": "31 23 0:27 /docker/1 {top}/mem ro - cgroup cgroup rw,memory\n"
        "32 23 0:28 /docker/1 {top}/cpu ro - cgroup cgroup rw,cpu",
        "mem/memory.limit_in_bytes": NO_LIMIT_IN_V1,
        "mem/memory.stat": f"total_rss {MIB}\nhierarchical_memory_limit {201 * MIB}",
        "cpu/cpu.cfs_quota_us": 200000,
        "cpu/cpu.cfs_period_us": 100000,
    },
}


@pytest.mark.parametrize("name", GROUPS)
def test_the_defaults_fit_the_control_group(name, machine):
    machine(GROUPS[name])
    resources = Resources.resolve()
    assert (resources.memory.size, resources.threads) == (100 * MIB, 2)
    resources = Resources.resolve("1GiB", 8)
    assert (resources.memory.size, resources.threads) == (1024 * MIB, 8)


@pytest.mark.parametrize(
    "files", [{}, {"cgroup": "0::/", "mountinfo": V2_MOUNT, "cg/cpu.max": "max 100000"}]
)
def test_without_limits_the_defaults_are_the_machines(files, machine):
    machine(files)
    resources = Resources.resolve()
    assert resources.memory.size > 100 * MIB
    assert resources.threads == 64


def test_scratch_avoids_a_temporary_folder_in_memory(ram_disk, monkeypatch, caplog):
    monkeypatch.setattr(tempfile, "tempdir", str(ram_disk))
    assert Resources.resolve().scratch.stat().st_dev != ram_disk.stat().st_dev
    assert not caplog.text


def test_scratch_falls_back_to_the_users_cache(ram_disk, tmp_path, monkeypatch):
    if scratch.is_ram_disk(tmp_path):
        pytest.skip("the tests' own folder is a RAM disk")
    monkeypatch.setattr(tempfile, "tempdir", str(ram_disk))
    monkeypatch.setattr(scratch, "LARGE_TEMPORARY_FOLDER", tmp_path / "absent")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert Resources.resolve().scratch == tmp_path


@pytest.mark.parametrize("kind", ["tmpfs tmpfs", "ramfs none", "ext4 /dev/zram0"])
def test_with_no_disk_at_all_scratch_stays_in_memory(kind, machine, tmp_path, monkeypatch, caplog):
    device = tmp_path.stat().st_dev
    machine({"mountinfo": f"1 1 {os.major(device)}:{os.minor(device)} / / rw - {kind} rw"})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(scratch, "LARGE_TEMPORARY_FOLDER", tmp_path.parent)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path.parent))
    assert Resources.resolve().scratch == tmp_path
    assert "is a RAM disk" in caplog.text


def test_a_ram_disk_that_is_named_is_used_with_one_warning(ram_disk, caplog):
    for _ in range(2):
        assert Resources.resolve(scratch=ram_disk).scratch == ram_disk
    assert caplog.text.count("is a RAM disk") == 1
