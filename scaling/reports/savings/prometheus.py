"""What to say beside a comparison that rests on Prometheus: what it covers, and what could not be seen."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from catalog.prices import price_caveat
from scaling.planner.wording import counted
from scaling.reports.phrases import dollars, minutes, seconds, span
from scaling.reports.savings.wording import Findings, Table, policy_title
from scaling.simulation.prometheus.groups import PastGroup
from scaling.simulation.prometheus.past import Past
from scaling.simulation.prometheus.replays import PastReplays, could_use_spot
from scaling.simulation.saving import SPOT, Comparison
from scaling.simulation.setting import AKS_DEFAULT
from scaling.workloads.kubernetes.pods import Role


@dataclass(frozen=True, slots=True, kw_only=True)
class PastComparison:
    past: Past
    # The period that was asked for.
    since_s: float
    until_s: float
    # Node hours, by why they are not counted.
    left_out: Mapping[str, float]
    replays: PastReplays
    comparison: Comparison
    # The first is the one that is compared.
    policies: Sequence[str]
    has_own_prices: bool

    @property
    def groups(self) -> Sequence[PastGroup]:
        return self.replays.groups

    def findings(self) -> Findings:
        return Findings(
            scope=f"{self.scope}. Every figure but what you paid is simulated.",
            span_s=self.past.end_s - self.past.start_s,
            comparison=self.comparison,
            recorded=self.replays.recorded.total,
            others={policy: self.replays.under(policy).total for policy in self.policies[1:]},
            by_pools=self._by_pools(),
            price_caveat=self.price_caveat,
            notes=self.unseen,
            remedies=list(self._remedies()),
            origin_s=self.past.start_s,
        )

    @property
    def price_caveat(self) -> str | None:
        sources = [(group.size.name, group.pool.offering.price_source(group.size)) for group in self.groups]
        if SPOT in self.comparison.supposed:
            sources += [
                (group.size.name, group.size.spot_price_source) for group in filter(could_use_spot, self.groups)
            ]
        return price_caveat(self.replays.region, sources)

    @property
    def period(self) -> str:
        start, end = (datetime.fromtimestamp(at_s, UTC) for at_s in (self.past.start_s, self.past.end_s))
        return f"{start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} UTC"

    @property
    def scope(self) -> str:
        pools = sum(len(group.pools) for group in self.groups)
        where = f" of {self.past.cluster}" if self.past.cluster else ""
        jobs = self.replays.recorded.total.jobs
        return f"{counted(jobs, 'batch pod')} in {counted(pools, 'pool')}{where}, {self.period}"

    @property
    def unseen(self) -> list[str]:
        return [*self._of_the_period(), *self._of_the_pods(), *self._of_the_nodes()]

    def _by_pools(self) -> Table:
        results = {"You paid": self.replays.recorded}
        if self.comparison.saving:
            results["Cluster autoscaler"] = self.replays.under(AKS_DEFAULT)
            results[policy_title(self.comparison.policy)] = self.replays.under(self.comparison.policy)
        else:
            results["The model"] = self.replays.model
        rows = []
        for group in self.groups:
            outcomes = [result.groups[group.name] for result in results.values()]
            kind = f"{group.size.name}, {group.pool.offering.priority}"
            scores = (f"{dollars(each.cost)}, {minutes(each.mean_wait_s)}" for each in outcomes)
            rows.append((group.name, kind, f"{outcomes[0].jobs:,}", f"{group.node_hours:,.0f}", *scores))
        return Table(("Pools", "Size", "Jobs", "Node hours", *results), rows)

    def _remedies(self) -> Iterator[str]:
        """What may bring the model closer to the bill."""
        if any(group.may_count_stopped_nodes for group in self.groups):
            yield "Have Prometheus keep `kube_node_status_condition`, which tells a stopped node from a running one."
        if not self.past.shows_init_containers:
            yield (
                "If pods have native sidecars, have Prometheus keep `kube_pod_init_container_resource_requests` and "
                "`kube_pod_init_container_info`."
            )
        yield (
            "Take the pools that are far off out of `--pools`, and run this again. The model has AKS's default "
            "autoscaler profile, and sees no affinities, GPU claims or pods that block a scale-down."
        )

    def _of_the_period(self) -> Iterator[str]:
        past = self.past
        if (late_s := past.start_s - self.since_s) > 10 * past.scrape_s:
            yield f"The series begin {span(late_s)} into the period that was asked for."
        if (early_s := self.until_s - past.end_s) > 10 * past.scrape_s:
            yield f"The series end {span(early_s)} ago."
        if past.gaps:
            missed = span(sum(end - start for start, end in past.gaps))
            yield (
                f"Nothing was scraped for {missed}, in {counted(len(past.gaps), 'gap')}. A node or pod that is there "
                "on both sides of a gap is taken to have been there all through."
            )
        for warning in past.warnings[:3]:
            yield f"Prometheus warned: {warning}"

    def _of_the_pods(self) -> Iterator[str]:
        past, jobs = self.past, [pod for group in self.groups for pod in group.pods if pod.role is Role.JOB]
        times = "" if past.has_exact_times else " Times are good to about one scrape."
        short = sum(pod.too_short for pod in jobs)
        counts = (
            f" {counted(short, 'batch pod')} ended unseen between two, and got half a scrape in the replay."
            if short
            else ""
        )
        yield f"Scrapes are {past.scrape_s:g} s apart; a pod that came and went between two is missed.{counts}{times}"
        if carried := sum(pod.carried_over for pod in jobs):
            yield f"The waits leave out {counted(carried, 'batch pod')} that had started before the period."
        if past.never_scheduled:
            yield f"{counted(past.never_scheduled, 'pod')} in the cluster never got a node, and cannot be replayed."
        if not past.shows_init_containers:
            yield "The series show no init containers. If pods have native sidecars, their requests are missed."
        for group in self.groups:
            if group.hides_gpu_requests:
                yield (
                    f"Some batch pods on the GPU nodes of {group.name} request no GPU. If they get one through a "
                    "resource claim, the replays put too many on a node."
                )
        paid, model = self.replays.recorded.total, self.replays.model.total
        if paid.mean_wait_s > 2 * (model.mean_wait_s + past.scrape_s):
            yield (
                "Your pods also waited for something that no replay has, such as quota, capacity or a queue. The "
                "replays' shorter waits are not Poolcast's doing."
            )
        if not past.shows_binding:
            yield "The series do not tell an image pull from the wait for a node, and it is replayed as that wait."

    def _of_the_nodes(self) -> Iterator[str]:
        prices = "your own prices, and otherwise " if self.has_own_prices else ""
        yield f"The bill is node hours at {prices}{self.replays.region}'s list prices, not the invoice."
        if self.replays.configuration.commitments():
            yield "Each bill is what is paid beyond your commitments, which the pools share by their use."
        if early := sum(group.unregistered_hours * group.price_per_hour for group in self.groups):
            yield (
                f"A node has no series until it joins, so what you paid leaves out about {dollars(early)} of booting. "
                "The replays pay for theirs."
            )
        for group in self.groups:
            if group.may_count_stopped_nodes:
                yield (
                    f"{group.name} deallocates its nodes. Without kube_node_status_condition a stopped node looks like "
                    "a running one, so what you paid is overstated."
                )
            if group.size.spot_price_per_hour is None:
                yield f"No spot price is known for {group.size.name}, so it pays the regular one; set it in prices."
            if group.is_fixed:
                yield (
                    f"{group.name} has no autoscaler, and never had fewer than {counted(group.fewest_nodes, 'node')}. "
                    "Any autoscaler may go to none, so what that saves is not counted as Poolcast's."
                )
        for what, hours in self.left_out.items():
            yield f"Left out: {hours:,.1f} node hours of {what}."
        if not self.comparison.parts:
            return
        if max_wait_s := self.replays.supposition.max_wait_s:
            yield f"Each batch pod is supposed to allow a wait of {max_wait_s / 60:,.0f} min."
        if SPOT in self.comparison.supposed:
            spot = self.replays.spot
            kept = f"lose up to {seconds(spot.checkpoint_s)}" if spot.checkpoint_s else "start over"
            yield (
                f"Spot is assumed to run out in a zone for {spot.outages.spot_down:.0%} of the time. Jobs "
                f"tolerate spot and {kept} if evicted; services stay on regular nodes."
            )
