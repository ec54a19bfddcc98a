"""What `poolcast sandbox` can be asked, from another terminal, to make go wrong."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlsplit

from catalog.errors import InputError
from catalog.sizes import builtin_catalog, normalise_region, quota_key
from scaling.config.fields import suggestion
from scaling.sandbox.aks import MachineView, Reply, SimulatedAks
from scaling.sandbox.aks.model import Json
from scaling.sandbox.aks.supply import REGIONAL_QUOTA, SPOT_QUOTA
from scaling.sandbox.kubernetes import SimulatedKubernetes

# Azure gives up to 30 seconds. This is long enough for one tick of the app's timer.
NOTICE = timedelta(seconds=20)
_SHARED_QUOTAS = {"regional": REGIONAL_QUOTA, "spot": SPOT_QUOTA}


class Controls:
    """Each control returns a sentence on what it did, or raises `InputError`."""

    def __init__(self, aks: SimulatedAks, clusters: Sequence[SimulatedKubernetes], say: Callable[[str], None]) -> None:
        """A zone or a quota is that of the first cluster's region."""
        self._aks, self._clusters, self._say = aks, clusters, say
        self._first, self._catalog = clusters[0], builtin_catalog(clusters[0].region)

    def handle(self, method: str, target: str, headers: Mapping[str, str], body: Json | None = None) -> Reply:
        controls: dict[str, Callable[..., str]] = {
            "/fill-zone": self.fill_zone,
            "/fill-region": self.fill_region,
            "/exhaust-quota": self.exhaust_quota,
            "/evict": self.evict,
            "/break-gpu": self.break_gpu,
            "/restore": self.restore,
        }
        if method != "POST" or target not in controls:
            return Reply(404, {}, {"message": f"the sandbox has no control {method} {target}"})
        try:
            message = controls[target](**(body or {}))
        except InputError as error:
            return Reply(400, {}, {"message": str(error)})
        self._say(message)
        return Reply(200, {}, {"message": message})

    def fill_zone(self, zone: str, size: str | None = None) -> str:
        sizes = [self._catalog.require(size)] if size else self._catalog.sizes
        zones = sorted({each for offered in sizes for each in offered.zones})
        if zone not in zones:
            raise InputError(f"zone {zone} is not one of {size or 'the region'}'s: {', '.join(zones) or 'none'}")
        for each in sizes:
            self._aks.set_capacity(each.name, zone, 0, region=self._first.region)
        return f"Zone {zone} has no room for another {f'{sizes[0].name} ' if size else ''}node."

    def fill_region(self, name: str) -> str:
        region, known = normalise_region(name), [cluster.region for cluster in self._clusters]
        if region not in known:
            raise InputError(f"the sandbox has no cluster in {region}; it has {', '.join(known)}")
        sizes = builtin_catalog(region).sizes
        # A copied pool may be in a zone that the catalog does not list for its size.
        zones = {zone for size in sizes for zone in size.zones}
        for size in sizes:
            for zone in (*zones, None):
                self._aks.set_capacity(size.name, zone, 0, region=region)
        return f"{region} has no room for another node, in any zone."

    def exhaust_quota(self, quota: str) -> str:
        families = {quota_key(size.family): size.family for size in self._catalog.sizes}
        size = self._catalog.get(quota)
        name = size.family if size else _SHARED_QUOTAS.get(quota.lower()) or families.get(quota_key(quota))
        if name is None:
            known = [*_SHARED_QUOTAS, *families.values(), *(each.name for each in self._catalog.sizes)]
            raise InputError(f"{quota} is not a VM size, a family, `regional` or `spot`{suggestion(quota, known)}")
        cores = self._aks.exhaust_quota(self._first.cluster, name)
        return f"The quota {name} is down to the {cores} vCPUs that are in use."

    def evict(self, node: str | None = None) -> str:
        spot = {machine.name: cluster for machine, cluster in self._usable() if machine.priority == "spot"}
        if not spot:
            raise InputError("the sandbox has no spot node to evict; submit a job to a group that allows spot")
        if node and node.lower() not in spot:
            raise InputError(f"{node} is not a spot node; these are: {', '.join(spot)}")
        chosen = [node.lower()] if node else list(spot)
        for name in chosen:
            self._aks.evict(spot[name].cluster, name, NOTICE)
        return f"Azure evicts {', '.join(chosen)} in {NOTICE.seconds} seconds."

    def break_gpu(self, node: str | None = None) -> str:
        with_gpus = {machine.name: cluster for machine, cluster in self._usable() if machine.size.gpus}
        sound = [name for name, cluster in with_gpus.items() if name not in cluster.broken]
        if not sound:
            raise InputError("the sandbox has no sound GPU node to break; submit a job that needs a GPU")
        if node and node.lower() not in sound:
            raise InputError(f"{node} is not a sound GPU node; these are: {', '.join(sound)}")
        chosen = node.lower() if node else sound[0]
        with_gpus[chosen].broken.add(chosen)
        return f"{chosen} has lost a GPU. It is still Ready, and has the condition GPUMissing."

    def restore(self) -> str:
        self._aks.lift_limits()
        for cluster in self._clusters:
            cluster.broken.clear()
        return (
            "Every zone and quota has room again, and every GPU works. "
            "Poolcast's holds last until they end, or `poolcast clear-hold`."
        )

    def _usable(self) -> list[tuple[MachineView, SimulatedKubernetes]]:
        listed = [(machine, cluster) for cluster in self._clusters for machine in self._aks.machines(cluster.cluster)]
        return [(machine, cluster) for machine, cluster in listed if machine.usable]


def ask(endpoint: str, control: str, **arguments: Any) -> str:
    """Works a control of the sandbox at `endpoint`, and returns what it said."""
    connection = HTTPConnection(urlsplit(endpoint).netloc, timeout=30)
    try:
        connection.request("POST", f"/{control}", json.dumps(arguments))
        response = connection.getresponse()
        message: str = json.load(response)["message"]
    except OSError as error:
        raise InputError(f"the sandbox did not answer: {error}") from None
    finally:
        connection.close()
    if response.status != 200:
        raise InputError(message)
    return message
