"""The constants that `auto` and its forecast of arrivals go by.

They are not configuration: a user sets the price of waiting, and the rest follows. Benchmarks pass other values to see
what each is good for. A value that is said to be *tuned* was chosen on the benchmark's traces.
"""

from dataclasses import dataclass
from enum import StrEnum


class Part(StrEnum):
    """A rule of `auto` that a benchmark can turn off."""

    DEFERRAL = "waiting for a running job's slot"
    SPARES = "buying spares"
    FIRST_IDLING = "idling while history is short"
    UNUSED_ROOM = "choosing sizes by run time"
    CLOSING = "closing nodes"
    AVOIDING = "the soft taint"
    DRAINING = "draining dear nodes"
    WAITING_FOR_CHEAPER = "waiting for a cheaper node"
    CALENDAR = "time of day and week"


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Tuning:
    turned_off: frozenset[Part] = frozenset()

    # The forecast of arrivals.

    # After a gap this long no job is expected. It is a little over a day, so that a daily schedule is recognised.
    longest_gap_s: float = 25 * 3600
    # The most scenarios in a forecast. With 32, a burst that comes one time in 30 still has a scenario of its own.
    scenarios: int = 32
    # Two points in history are compared by what had arrived over these spans, in boot times. Each comes with the
    # difference in the logarithm of that amount that counts as one unit of distance. Tuned.
    compared_spans: tuple[tuple[float, float], ...] = ((0.5, 0.6), (6, 0.8))
    # A past gap's weight falls with this power of its age. It is low, so that last week still counts. Tuned.
    ageing_power: float = 0.25
    # The weight of an imagined gap that nothing followed, in gaps. This is Jeffreys's prior.
    prior_weight: float = 0.5
    # The forecast is renewed when the gap has grown by between this share and twice that. Less costs more decisions.
    review_growth: float = 1 / 8

    # The fluid queue.

    # Each number of slots that is tried is this many times the last, so 25 tries reach 2,000 slots.
    level_ratio: float = 1.35
    # The most waiting jobs that one slot is credited with at a time. Short jobs pass through it faster than that, but
    # only if their forecast is right. Tuned.
    most_jobs_per_slot: float = 3
    # The most that a spare slot is worth, in times its price, so that a sure job does not justify a huge node. Tuned.
    most_value_per_price: float = 20
    # What a spare must save beyond its price to be bought rather than kept, in times that price. Without a margin, a
    # node is bought and removed as the forecast wavers.
    buying_margin: float = 1.0
    # No spare is bought until jobs have come this many times, since one burst after another may be chance.
    arrivals_before_spares: int = 8
    # The longest that a node idles for want of history. This is the cluster autoscaler's default.
    longest_first_idle_s: float = 600

    # Deferral.

    # Waiting jobs may run this many times as long as forecast, for each standard deviation of bad luck. A forecast by
    # name is typically off by about this factor.
    run_time_error: float = 2.2
    # The least chance that jobs known only by their user or size outlast a boot, however short the last were. Tuned.
    outlier_chance: float = 0.06
    # Runs longer than this many boot times count as that long: by then a new node has long since come.
    long_run_boots: float = 4

    # Jobs whose waiting is free.

    # A job's node is asked for this many boot times before its latest start: one to boot, and one for refusals.
    margin_boots: float = 2
    # How far each arrival moves the share of jobs that allow a wait. So the share is of about the last fifty.
    patience_step: float = 0.02
    # Free waiting ends on a multiple of this, so that jobs share their purchases, their results and their reviews.
    wait_step_s: float = 300
    # An eviction that makes a job late counts as this many times the price of its run. So a job pays five times the
    # price, for a regular node, to avoid a chance of one in ten.
    lateness_per_run: float = 40
    # The share of its wait for which a backlog runs on commitments alone, and shows how long its jobs take.
    share_of_wait_to_learn: float = 0.25
    # A backlog starts early enough to need only this share of what the limits allow. Other jobs will want the rest.
    share_of_limits: float = 0.5
    # Jobs shorter than this many boot times take turns on a node, since a boot each would add a tenth or more.
    short_job_boots: float = 10
    # They do so on spot for this many boot times, by when the boot is a twentieth of the bill.
    spot_horizon_boots: float = 20
    # A node is closed only if its backlog could do without it even at this many times the work.
    backlog_error: float = 1.05
    # A slot stands empty for about this long between two jobs: a cycle to see it, and one to admit the next.
    turnover_s: float = 20
    # The most points at which a backlog is checked against its times. Between them it errs towards buying.
    backlog_checkpoints: int = 64

    # Cordons.

    # Open and avoided nodes have room for the next step's arrivals, but for this chance. A miss costs one cycle.
    overflow_chance: float = 0.1
    # An open node gives way only to one that will be busy this many times as long, so the two do not keep swapping.
    hysteresis: float = 1.5

    # The expected cost.

    # The delay that a job is charged for a refused request. A refusal is assumed to take a minute to show, but it also
    # warns the jobs that come next. Charging the whole minute made thetagpu's bill on spot 5% higher.
    refusal_s: float = 15
    # A node is billed for about this long after it is closed: a cycle, and then its deletion. It counts against buying.
    deletion_s: float = 45
    # The run time of a job of which nothing is known. It is short enough for spot, and an eviction corrects it.
    unknown_run_s: float = 1800
    # A run time's distribution is cut at these quantiles. They crowd towards the long runs, which risk the most.
    quantiles: tuple[float, ...] = (0.3, 0.6, 0.8, 0.95)
    # The chance that a zone which has refused a size has room for a smaller one. It is an assumption.
    chance_of_smaller: float = 0.2
    # The chance that another region, which has a node now, still has one when a wait here ends in vain. It is an
    # assumption: about the share of the time for which one zone has spot.
    chance_elsewhere_lasts: float = 0.9
    # Costs within this factor of each other count as the same. List prices are rounded by about as much.
    same_cost: float = 1.01

    # Moves.

    # What a moved job loses besides its grace period, to start again and load its checkpoint. It is an assumption.
    restart_s: float = 120
    # A movable job is priced for this much of its run. It is about as long as a GPU takes on spot to pay for a move.
    movable_stretch_s: float = 3600
    # For a move, or a job whose waiting is free, a zone that is out is asked this many times less often. A delay costs
    # them about a ninth of what it costs a job that waits, and the best interval goes by the square root of that.
    unhurried_rests: float = 3

    # Bounds on work.

    # How often a move that does not pay is priced again. It is less than a GPU node's boot.
    move_review_s: float = 300
    # How often deferrals and spares are reconsidered while they are in flux. It is a sixth of a CPU node's boot.
    review_s: float = 30
    # How many of a group of like jobs are looked at. Their mean is then within about a third of their spread.
    sample_size: int = 8
    # In each pool, only the running jobs that are likeliest to end go to the fit check: so many, and so many more for
    # each slot that is wanted. That is all of them in all but very large pools.
    endings_checked: tuple[int, int] = (256, 4)


USUAL_TUNING = Tuning()
