"""What a cluster tells the others about its own nodes, with the scale-ups that it is about to ask for."""

from collections.abc import Sequence
from datetime import datetime

from scaling.controller.inputs import ClusterConfig
from scaling.controller.state import State
from scaling.controller.state.commitments import beyond_own_pools
from scaling.controller.state.peers import QuotaUse
from scaling.model.capacity import cores_by_quota, is_subnet_key
from scaling.model.commitments import Rental
from scaling.model.decision import Action, ActionKind
from scaling.model.pools import Priority
from scaling.model.shares import Share
from scaling.model.snapshot import Snapshot


def own_share(state: State, config: ClusterConfig, snapshot: Snapshot, purchases: Sequence[Action] = ()) -> Share:
    """A pool counts with what it has been asked for or what it has, whichever is more, as under any other cap."""
    policy = config.policy
    pools = {pool.name: (policy.group_of(pool), pool.offering) for pool in state.pools.known()}
    counts = {name: max(each.pool.count, len(each.machines)) for name, each in state.pools.readings.items()}
    for name, operation in state.pools.operations.items():
        if operation.kind is ActionKind.SCALE_UP:
            counts[name] = max(counts.get(name, 0), operation.target)
    for action in purchases:
        pools[action.pool] = action.group, action.offering
        counts[action.pool] = max(counts.get(action.pool, 0), action.target or 0)

    nodes, gpus, spot_dollars, regular = 0, 0, 0.0, []
    for name, count in sorted(counts.items()):
        group, offering = pools[name]
        size = snapshot.sizes.get(offering.vm_size)
        if group:
            nodes += count
        if group and size and count:
            gpus += size.gpus * count
            if offering.priority is Priority.SPOT:
                spot_dollars += offering.price_per_hour(size) * count
            else:
                regular.append(Rental(snapshot.region, size.name, size.price_per_hour, count, name, group))
    rentals = beyond_own_pools(regular, policy.commitments)
    return Share(
        nodes=nodes,
        gpus=gpus,
        dollars_per_hour=spot_dollars + sum(rental.price_per_hour * rental.vms for rental in rentals),
        rentals=tuple(each for each in rentals if any(one.taken_by(each) for one in policy.shared_commitments)),
    )


def own_quota_use(state: State, config: ClusterConfig, snapshot: Snapshot, purchases: Sequence[Action]) -> QuotaUse:
    """Subnets are left out: a peer's pools may be on others."""
    cores = state.pools.cores_by_quota(config.catalog)
    return QuotaUse(
        cores={key: count for key, count in cores.items() if count and not is_subnet_key(key)},
        asking=dict(cores_by_quota(((action.offering, action.count) for action in purchases), snapshot.sizes)),
        asked_at=snapshot.now if purchases else latest_scale_up(state),
        refusals=tuple(quota for quota in state.capacity.refusal_quotas if quota.subnet is None),
        holds=tuple(hold for hold in state.capacity.holds if hold.is_for_quota),
    )


def latest_scale_up(state: State) -> datetime | None:
    """When it began, of those that have not ended."""
    operations = state.pools.operations.values()
    return max((each.started_at for each in operations if each.kind is ActionKind.SCALE_UP), default=None)
