"""What a job's choice of cluster says about where spare nodes would pay. `arrivals.py` goes by the answers."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from scaling.fleet.pricing import Bid, Demand, Prices
from scaling.planner.policies.auto.market import Market
from scaling.planner.policies.auto.node_cost import Work
from scaling.planner.policies.auto.offers import Offer, Role


def is_for_room(prices: Prices, demand: Demand, bids: Sequence[Bid]) -> bool:
    """Whether the job leaves its data for the first bid only because that cluster has room."""
    best, *others = bids
    if best.cluster == demand.terms.data_in or not others or not best.offers[0][1].rooms:
        return False

    def new_nodes(market: Market, role: Role, work: Work) -> Iterable[Offer]:
        return [offer for offer in market.offers(role, work, demand.waits_until) if not offer.rooms]

    by_buying = prices.bid(demand, best.cluster, new_nodes)
    return by_buying is None or by_buying.cost > others[0].cost


def spare_would_keep(prices: Prices, demand: Demand, best: Bid) -> bool:
    """Whether the job would have stayed with its data for a spare, of the kind that could be bought there now."""
    data_in = demand.terms.data_in
    if best.cluster == data_in or demand.terms.has_run or data_in not in prices.open_to(demand.terms):
        return False

    def as_a_spare(market: Market, role: Role, work: Work) -> Iterable[Offer]:
        new_nodes = (offer for offer in market.offers(role, work, prices.now) if not offer.rooms)
        bought = min(new_nodes, key=attrgetter("cost"), default=None)
        return [market.on_room(role, work, bought.option, 0, is_covered=bought.is_covered)] if bought else []

    on_a_spare = prices.bid(demand, data_in, as_a_spare)
    if on_a_spare is None or on_a_spare.cost >= best.cost:
        return False
    # The other cluster keeps spares for the job too, and on spot they idle at a fraction of a regular node's price.
    return on_a_spare.is_cheap or not best.is_cheap
