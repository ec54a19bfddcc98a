"""What would help a cluster's stuck jobs, with the other region to try where this one has run out."""

from functools import cached_property

from catalog.geographies import KNOWN_REGIONS, other_region
from catalog.sizes import VmSize, quota_key
from scaling.aks.backoff_rules import SHORTAGE_CODES
from scaling.model.capacity import Hold
from scaling.model.decision import SchedulingResult
from scaling.model.fleet import Assignment
from scaling.model.jobs import Job
from scaling.model.pools import Priority
from scaling.model.resources import MIB
from scaling.planner.wording import counted
from scaling.reports.phrases import dollars, listed
from scaling.reports.result_wording import remedy_of
from scaling.reports.view import ClusterView
from scaling.store.assignments import Assignments
from scaling.store.quotes import PublishedQuotes


class Remedies:
    """The fleet's board is read only if a job is short of capacity, and then once."""

    def __init__(self, view: ClusterView) -> None:
        self._view, self._fleet = view, view.configuration.fleet_of(view.name)
        self._jobs = {job.id: job for job in view.snapshot.jobs}

    def of(self, result: SchedulingResult) -> str:
        remedy = remedy_of(result)
        if not (remedy and result.hold and result.hold.code in SHORTAGE_CODES):
            return remedy
        job = next((self._jobs[each] for each in result.jobs if each in self._jobs), None)
        elsewhere = self._elsewhere(result.hold, job)
        return f"{remedy}; or {elsewhere}" if elsewhere else remedy

    def _elsewhere(self, hold: Hold, job: Job | None) -> str | None:
        if job and job.fleet_key:
            assignment = self._assignments.get(job.fleet_key)
            if assignment is None or assignment.terms.stays_because:
                return None
            return self._new_region(hold, job, assignment.terms.regions)
        if self._fleet and len(self._regions) > 1:
            # A job that is too far down the list to be known may be the fleet's already.
            others = listed(self._regions[1:])
            return f"submit it to the fleet {self._fleet}, which also has {others}" if job else None
        return self._new_region(hold, job, None)

    def _new_region(self, hold: Hold, job: Job | None, allowed: tuple[str, ...] | None) -> str | None:
        view, size, is_spot = self._view, self._size_held(hold, job), hold.priority is Priority.SPOT
        ruled_out = [*self._regions, *(each for each in KNOWN_REGIONS if allowed is not None and each not in allowed)]
        other = other_region(size.name, view.snapshot.region, spot=is_spot, besides=ruled_out) if size else None
        if not size or not other:
            return None
        deed = f"add a cluster in {other.region} to the fleet"
        if not self._fleet:
            deed = f"make a fleet with a cluster in {other.region}"
        geography = "the same geography" if other.is_in_same_geography else "another geography"
        zones = f"in {counted(len(other.zones), 'zone')}" if other.zones else "without a zone"
        cluster = "" if view.configuration.implied_cluster == view.name else f" --cluster {view.name}"
        return (
            f"{deed} ({geography}), which sells {size.name} {zones} at a {'spot' if is_spot else 'list'} price of "
            f"{dollars(other.price)} an hour; "
            f"`poolcast replay --history{cluster} --regions {','.join((*self._regions, other.region))}` "
            "shows what that would be worth"
        )

    def _size_held(self, hold: Hold, job: Job | None) -> VmSize | None:
        """A hold may be on a whole family. Then it is the cheapest of those that could run the job."""
        sizes = [
            size
            for size in self._view.snapshot.sizes.values()
            if hold.vm_size in (None, size.name) and hold.family in (None, quota_key(size.family))
        ]
        held = [size for size in sizes if size.full_cpus >= hold.min_cpus and _is_enough(size, job)]
        return min(held, key=lambda size: size.price_per_hour, default=None)

    @cached_property
    def _regions(self) -> list[str]:
        """This cluster's, and then the others of its fleet."""
        others = []
        if self._fleet:
            members = self._view.configuration.fleets[self._fleet].clusters
            quotes = PublishedQuotes(self._view.storage.tables, self._fleet).read()
            others = [quotes[name].region for name in members if name in quotes]
        return list(dict.fromkeys((self._view.snapshot.region, *others)))

    @cached_property
    def _assignments(self) -> dict[str, Assignment]:
        return Assignments(self._view.storage.tables, self._fleet).read().by_key if self._fleet else {}


def _is_enough(size: VmSize, job: Job | None) -> bool:
    if job is None:
        return True
    needs = job.shape.resources
    return (
        needs.gpus <= size.gpus and needs.millicpus <= size.cpus * 1000 and needs.memory_bytes <= size.memory_mib * MIB
    )
