import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from importlib.util import find_spec

import pytest
from helpers import COMMAND, doc, invented_names, write

from knowlink import KnowlinkError, Linker
from knowlink.encode import bulk
from knowlink.link import pipeline

pytestmark = pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")

NAMES = invented_names(1200)
KB = [{"id": name, "name": name, "types": [name[0]]} for name in NAMES]
CORPUS = [
    doc(f"Report {n} names [{NAMES[n % 40]}] and [{NAMES[n % 7]}].", NAMES[n % 40], NAMES[n % 7]) for n in range(520)
]
DOCUMENTS = [doc(f"Case {n} has [{name[:-1]}] and [{NAMES[n % 9]}].", ward=n) for n, name in enumerate(NAMES[:400])]


@pytest.fixture(scope="module")
def cluster():
    """Two nodes on loopback."""
    os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
    import ray
    from ray.cluster_utils import Cluster

    nodes = Cluster()
    for _ in range(2):
        nodes.add_node(num_cpus=1, include_dashboard=False, node_ip_address="127.0.0.1")
    ray.init(nodes.address, log_to_driver=False)
    yield nodes.address
    ray.shutdown()
    nodes.shutdown()


@pytest.fixture(scope="module")
def index(cluster, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bulk, "PIECE", 300)
        with Linker.build(tmp_path_factory.mktemp("ray") / "index", KB, CORPUS, ray=cluster) as linker:
            linker.add([{"id": "late", "name": f"{NAMES[3]} late"}])
            linker.remove(NAMES[5])
            yield linker


def kill(title):
    """Kill this test's own worker with that title, and say whether there was one."""
    import psutil

    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.cmdline() and process.cmdline()[0].startswith(title):
                process.kill()
                return True
    return False


def test_an_index_built_on_ray_is_the_ordinary_one(index, build):
    here = build(KB, CORPUS)
    assert next(index.path.glob("rows-*")).read_bytes() == next(here.path.glob("rows-*")).read_bytes()


def test_sharded_search_equals_unsharded_and_outlives_a_shard(cluster, index):
    import ray

    def ask(linker):
        found = [linker.nearest(n[1:], per_entity=mode, exact=True) for n in NAMES[:6] for mode in (True, False)]
        return found, linker.link(DOCUMENTS[0], exact=True, exhaustive=True, types=["b", "k"])

    with Linker.open(index.path, ray=cluster) as sharded:
        assert ask(sharded) == ask(index)
        assert len(sharded._cluster._shards) == 2 and kill("ray::_Shard")
        assert ask(sharded) == ask(index)
        ray.kill(sharded._cluster._shards[1], no_restart=True)
        with pytest.raises(KnowlinkError, match="on Ray failed"):
            ask(sharded)


def test_a_bulk_job_gives_each_document_once_although_a_worker_dies(cluster, index, monkeypatch):
    expected, killed = list(index.link_many(DOCUMENTS)), threading.Event()
    monkeypatch.setattr(pipeline, "_CHARACTERS_A_BATCH", 1400)

    def strike():
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline and not killed.is_set():
            if kill("ray::Map"):
                killed.set()
            time.sleep(0.02)

    with Linker.open(index.path, ray=cluster) as linker:
        threading.Thread(target=strike, daemon=True).start()
        assert [each.to_json(True) for each in linker.link_many(DOCUMENTS)] == [each.to_json(True) for each in expected]
    assert killed.is_set()


@pytest.mark.skipif(sys.platform != "linux", reason="reads other processes' sockets")
def test_a_local_cluster_stays_on_loopback_and_is_stopped(clinic, tmp_path):
    import psutil

    source, addresses, children = write(tmp_path / "in.jsonl", [doc("He takes [Coumadin].")]), set(), set()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    command = [*COMMAND, "link", clinic.path, source, "--ray", "local"]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, env=environment) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                children |= set(process.children(recursive=True))
            pids = {process.pid, *(each.pid for each in children)}
            addresses |= {c.laddr.ip for c in psutil.net_connections() if c.pid in pids and c.status == "LISTEN"}
            time.sleep(0.3)
        out, err = process.communicate()
    assert b'"entity":"warfarin"' in out and out.count(b"\n") == 1 and not err
    assert addresses and addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert not [each for each in psutil.wait_procs(children, 10)[1] if each.status() != psutil.STATUS_ZOMBIE]
