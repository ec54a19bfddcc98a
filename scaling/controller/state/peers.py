"""Peers are clusters in one subscription and region. Azure gives them one quota, so each heeds what the others take.

Azure's last figure for a quota is brought up to date with what the peers have bought or freed since. A quota is no
promise of Poolcast's: where two ask in the same second, Azure refuses one, and both learn from that.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from scaling.model.capacity import Hold, Quota

# By then Azure's own figures count a request, if it came to anything.
_REQUEST_IS_NEWS_FOR = timedelta(minutes=5)


@dataclass(frozen=True, slots=True, kw_only=True)
class QuotaUse:
    # By quota key: the vCPUs that the cluster has or is being given, and those that it is about to ask for.
    cores: Mapping[str, int] = field(default_factory=dict)
    asking: Mapping[str, int] = field(default_factory=dict)
    # Of its latest scale-up that has not ended.
    asked_at: datetime | None = None
    # What it has learnt from refusals for quota, with figures and without.
    refusals: tuple[Quota, ...] = ()
    holds: tuple[Hold, ...] = ()


@dataclass(frozen=True, slots=True)
class Peers:
    uses: tuple[QuotaUse, ...] = ()

    @property
    def holds(self) -> list[Hold]:
        return [hold for use in self.uses for hold in use.holds]

    @property
    def cores(self) -> Counter[str]:
        return sum((Counter(use.cores) for use in self.uses), Counter())

    def quotas(self, own: Iterable[Quota], now: datetime) -> tuple[Quota, ...]:
        """The cluster's own and those of the peers' refusals, each with what the peers use now."""
        if not self.uses:
            return tuple(own)
        cores, least = self.cores, Counter[str]()
        for use in self.uses:
            if use.asked_at and now - use.asked_at < _REQUEST_IS_NEWS_FOR:
                cores.update(use.asking)
                # Azure's figure may not have had this request yet, although the peer's own had.
                least.update(use.cores)
                least.update(use.asking)
        refusals = [quota for use in self.uses for quota in use.refusals if quota.until > now]
        quotas = []
        for quota in (*own, *refusals):
            used = max(quota.used_elsewhere - quota.peer_cores + cores[quota.key], least[quota.key])
            quotas.append(replace(quota, used_elsewhere=used, peer_cores=cores[quota.key]))
        return tuple(quotas)
