"""A movable job goes to spot, or to an unused committed hour, where the rest of its run is expected to cost less there.

As for a node's replacement, the new room comes first and each decision finds it afresh: on nodes that are here, then on
those on their way, and last by buying. The job is stopped only once all of that room is ready. `move_cost.py`
says whether that pays.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime

from scaling.model.constraints import Constraints
from scaling.model.jobs import Job, RunningJob, Shape
from scaling.model.placement import Destination, Flexibility
from scaling.model.pools import Priority
from scaling.planner.context import PlannedMove
from scaling.planner.placement.destinations import narrowed
from scaling.planner.placement.movable import Tenancy, await_room
from scaling.planner.policies.auto.choice import Choices
from scaling.planner.policies.auto.forecast_context import ForecastContext
from scaling.planner.policies.auto.move_cost import MoveCost, Mover, NodeShare, nodes_of
from scaling.planner.policies.auto.node_cost import Lengths, lengths_left
from scaling.planner.provisioning.roles import RoleBuyer
from scaling.planner.provisioning.selection import best_options
from scaling.planner.scheduling.cluster_model import Purchase
from scaling.planner.scheduling.fit import with_room
from scaling.planner.scheduling.gangs import place_role
from scaling.planner.scheduling.job_grouping import group_jobs
from scaling.planner.scheduling.node_template import NodeOption
from scaling.planner.scheduling.simulated_node import SimulatedNode
from scaling.planner.wording import some_of

# Each try prices every pool. The dearest tenancies are tried first, and the rest as those have gone.
_MAX_TRIES = 200
_SPOT = Destination(priority=Priority.SPOT)


class Moves:
    def __init__(self, forecast: ForecastContext, choices: Choices, *, may_buy: bool) -> None:
        self._forecast, self._context, self._choices = forecast, forecast.context, choices
        self._cluster, self._tuning, self._may_buy = forecast.context.cluster, forecast.tuning, may_buy
        self._allowances = forecast.allowances
        self._has_commitments = bool(self._context.policy.commitments)
        self._shapes: dict[tuple[object, ...], Shape] = {}
        # By the id of a shape: whether there is any room or node to be had for it, and whether a node is.
        self._is_possible: dict[int, bool] = {}
        self._is_buyable: dict[int, bool] = {}
        self._tries = 0

    def arrange(self, tenancies: Sequence[Tenancy]) -> None:
        """Buys and keeps room for the moves that pay, and adds those whose room is ready to the decision."""
        for tenancy in sorted(tenancies, key=_price_of, reverse=True):
            # A node on which a waiting job counts would not be emptied.
            if any(sim_node.placed for sim_node in tenancy.sim_nodes):
                continue
            for destination in self._destinations(tenancy):
                if self._try(tenancy, destination):
                    break

    def _destinations(self, tenancy: Tenancy) -> Iterator[Destination]:
        """Commitments come first."""
        if all(sim_node.is_covered for sim_node in tenancy.sim_nodes):
            return
        if self._has_commitments:
            orders = self._forecast.sizes(tenancy.jobs[0].shape).orders
            sizes = [order.size.name for order in orders if order.is_reserved]
            sizes += [each.vm_size for each in (*self._forecast.empty, *self._forecast.arriving) if each.is_covered]
            for size in dict.fromkeys(sizes):
                yield Destination(priority=Priority.REGULAR, vm_size=size)
        option = max((each.option for each in tenancy.sim_nodes), key=lambda each: each.price_per_hour)
        if option.pool.offering.priority is Priority.REGULAR and self._may_use_spot(option):
            yield _SPOT

    def _may_use_spot(self, option: NodeOption) -> bool:
        """A group that lists regular nodes first has spot only as a fallback."""
        orders = self._cluster.node_options.layout.orders(option.group)
        spot_tiers = [tier for tier, alike in orders if alike[0].pool.offering.priority is Priority.SPOT]
        return bool(spot_tiers) and min(spot_tiers) == 0

    def _try(self, tenancy: Tenancy, destination: Destination) -> bool:
        shapes = {job.id: self._shape_at(job, tenancy, destination) for job in tenancy.jobs}
        if self._tries >= _MAX_TRIES or not all(map(self._could_have_room, shapes.values())):
            return False
        # A job's forecast changes as it runs on, and so does a zone's.
        review_s = self._tuning.move_review_s
        self._context.requeue_at(datetime.fromtimestamp((self._forecast.now_s // review_s + 1) * review_s, UTC))
        movers = [self._mover(jobs, shapes) for jobs in tenancy.movers]
        # A move never makes a job late. One that allows no delay, or is late already, pays its price of waiting.
        if any(0 < slack_s < mover.lost_s for mover in movers for slack_s in mover.slacks_s):
            return False
        if destination.priority is Priority.SPOT and sum(map(Mover.least_per_hour, movers)) >= _price_of(tenancy):
            return False
        self._tries += 1
        with self._cluster.transaction():
            rooms = [self._find_room(mover, tenancy) for mover in movers]
        if not all(rooms):
            return False
        cost = MoveCost(self._cluster, _price_of(tenancy), movers, rooms)
        if not cost.pays:
            return False
        shares = [share for room in rooms for share in room]
        self._take(shares, Purchase(f"moving {some_of(shapes)} ({cost})", indivisible=True))
        if any(sim_node.is_new or sim_node.is_arriving for sim_node in nodes_of(shares)):
            await_room(self._context, tenancy)
            return True
        for mover, room in zip(movers, rooms, strict=True):
            self._move(mover, tenancy.sim_nodes, nodes_of(room), cost)
        return True

    def _move(self, mover: Mover, old: list[SimulatedNode], new: list[SimulatedNode], cost: MoveCost) -> None:
        for sim_node in old:
            self._context.vacated[sim_node.name] = f"its jobs are being moved, {cost}"
        for sim_node in new:
            sim_node.starting = True
        kind = "spot" if new[0].option.pool.offering.priority is Priority.SPOT else "committed"
        old_names, new_names = some_of(each.name for each in old), some_of(each.name for each in new)
        reason = f"moved from {old_names} to {kind} {new_names}, {cost}"
        self._context.moves.append(PlannedMove(mover.jobs, old, new, reason))

    def _shape_at(self, job: RunningJob, tenancy: Tenancy, destination: Destination) -> Shape:
        """Spot is sought within the job's own groups, and a job gives up no preference that its node meets."""
        groups = tuple(sorted({each.option.group for each in tenancy.sim_nodes}))
        own = job.shape.constraints
        key = id(job.shape), destination, groups, tenancy.sim_nodes[0].kind if own.preferred else None
        if key not in self._shapes:
            if destination.priority is not Priority.SPOT:
                groups = own.groups or tuple(self._forecast.groups)
            constraints = replace(own, groups=groups, preferred_pools=())
            for term in own.preferred:
                wanting = replace(job.shape, constraints=Constraints(selectors=((term,),)))
                if not tenancy.sim_nodes[0].mismatch_reason(wanting):
                    constraints = replace(constraints, selectors=(*own.selectors, (term,)))
                    break
            self._shapes[key] = narrowed(replace(job.shape, constraints=constraints, wider=()), destination)
        return self._shapes[key]

    def _could_have_room(self, shape: Shape) -> bool:
        """During an outage this spares each decision the rest of the work."""
        shape = self._cluster.fit.representative(shape)
        if id(shape) not in self._is_possible:
            has_room = bool(with_room(self._cluster.fit, shape, self._cluster.all_usable_nodes()))
            self._is_possible[id(shape)] = self._forecast.sizes(shape).exist and (has_room or self._can_buy(shape))
        return self._is_possible[id(shape)]

    def _can_buy(self, shape: Shape) -> bool:
        shape, context = self._cluster.fit.representative(shape), self._context
        if id(shape) not in self._is_buyable:
            outlooks = self._choices.outlooks(shape)
            ask_at = min((outlook.unhurried_retry_at for outlook in outlooks), default=context.now)
            context.requeue_at(ask_at)
            may_ask = self._may_buy and ask_at <= context.now
            self._is_buyable[id(shape)] = may_ask and bool(best_options(context, self._forecast.sizes(shape).orders))
        return self._is_buyable[id(shape)]

    def _mover(self, jobs: list[RunningJob], shapes: dict[str, Shape]) -> Mover:
        (job_group,) = group_jobs(self._context, [self._next_attempt(job, shapes[job.id]) for job in jobs])
        largest = max(jobs, key=lambda job: job.shape.resources.worth)
        choice = self._choices.of_group(job_group)
        work = replace(choice.work, lengths=self._lengths_left(largest))
        return Mover(jobs, job_group, choice, work, max(job.grace_s for job in jobs) + self._tuning.restart_s)

    def _next_attempt(self, job: RunningJob, shape: Shape) -> Job:
        now, latest_start = self._context.now, self._allowances.latest_start(job)
        slack_s = max((latest_start - now).total_seconds(), 0) if latest_start else 0
        return Job(
            id=f"{job.id}/moved",
            shape=shape,
            submitted_at=now,
            gang=job.gang,
            checkpoint_s=job.checkpoint_s,
            flexibility=Flexibility(max_wait_s=slack_s, movable=True),
        )

    def _lengths_left(self, job: RunningJob) -> Lengths:
        done_s = self._allowances.kept_s(job)
        return lengths_left(self._forecast.run_times.of(job, done_s), done_s, self._tuning)

    def _find_room(self, mover: Mover, tenancy: Tenancy) -> list[NodeShare]:
        """Places the mover, and buys what it lacks. It is empty if some member has no room."""
        context, room = self._context, []
        for role in mover.job_group.roles:
            sizes = self._forecast.sizes(role.shape)
            usable = [
                sim_node
                for sim_node in self._cluster.all_usable_nodes()
                if sim_node not in tenancy.sim_nodes and sim_node.is_cheap
                if sim_node.has_jobs or sizes.suit(sim_node.option)
            ]
            placement = next(place_role(context, role, usable), None)
            if placement is None and self._can_buy(role.shape):
                buyer = RoleBuyer(context, role, self._forecast.groups, self._choices.chooser(role))
                placement = next(buyer.buy(), None)
            if placement is None:
                return []
            for pods in placement.placers:
                room += [NodeShare(sim_node, pods.shape, count) for sim_node, count in placement.of(pods).items()]
        return room

    def _take(self, room: Sequence[NodeShare], purchase: Purchase) -> None:
        """Does for good what was tried and rolled back."""
        real: dict[SimulatedNode, SimulatedNode] = {}
        for sim_node in nodes_of(room):
            was_only_tried = sim_node.is_new and sim_node not in self._cluster.new_nodes
            real[sim_node] = self._cluster.add_nodes(sim_node.option, 1, purchase)[0] if was_only_tried else sim_node
        for sim_node, shape, pods in room:
            self._cluster.place(real[sim_node], shape, pods)


def _price_of(tenancy: Tenancy) -> float:
    return sum(sim_node.marginal_price for sim_node in tenancy.sim_nodes)
