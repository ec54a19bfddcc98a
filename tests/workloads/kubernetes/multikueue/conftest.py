"""Three API servers. Poolcast has only the dispatcher's role on the manager, and only a cluster's on the workers."""

from contextlib import ExitStack

import pytest

from tests.workloads.kubernetes.control_plane import running
from tests.workloads.kubernetes.kueue_objects import check, cluster_queue, create_with_status, flavor, local_queue
from tests.workloads.kubernetes.kueue_stand_in import kueues_kinds
from tests.workloads.kubernetes.multikueue.fleet import Planes, manager_objects
from tests.workloads.kubernetes.test_source import now, tell

_KINDS_USED = (
    *("Job", "Pod", "Node", "Workload", "LocalQueue", "ClusterQueue", "AdmissionCheck", "ResourceFlavor"),
    *("MultiKueueConfig", "MultiKueueCluster"),
)


@pytest.fixture(scope="module")
def _planes(_control_plane, tmp_path_factory):
    east, token = _control_plane, _control_plane.poolcast_token
    east.clear()
    with ExitStack() as stack:
        west = stack.enter_context(running(tmp_path_factory.mktemp("west"), poolcast_token=token))
        options = {"controllers": False, "role": "multikueue-role.yaml", "poolcast_token": token}
        manager = stack.enter_context(running(tmp_path_factory.mktemp("manager"), **options))
        for plane in (manager, east, west):
            stack.enter_context(kueues_kinds(plane))
        manager.define("MultiKueueConfig")
        manager.define("MultiKueueCluster")
        yield Planes(manager, east, west)


@pytest.fixture
def planes(_planes):
    for plane in _planes:
        plane.clear(_KINDS_USED)
    create_with_status(_planes.manager, flavor(), *manager_objects())
    for worker in _planes.workers.values():
        create_with_status(worker, check(), flavor(), cluster_queue(), local_queue())
        tell(worker.source(), {}, now())
    return _planes
