"""What a replay of several clusters says about them: what they are worth beside home alone, and what that rests on."""

from scaling.reports.phrases import dollars, listed, minutes
from scaling.reports.savings.wording import change_fields, worth_of_regions
from scaling.simulation.saving import Change
from scaling.simulation.setting import Setting
from scaling.workloads.merge import SLURM


def other_clusters(setting: Setting) -> str:
    """As in "west (westus3) and centralus"."""
    others = setting.world.clusters[1:]
    return listed([each.name if each.name == each.region else f"{each.name} ({each.region})" for each in others])


def caveat_of(setting: Setting) -> str | None:
    """For any figure from the setting: whose prices it has, and in a fleet all that is assumed."""
    fleet, world = setting.fleet, setting.world
    if fleet is None:
        return setting.price_caveat
    sentences = [f"Every job counts as submitted to the fleet, with its data at home, in {world.home}."]
    if setting.source == SLURM:
        sentences.append("A real fleet takes no jobs from Slurm, only by message or from MultiKueue.")
    price, delay = dollars(world.transfer_price), minutes(world.transfer_s)
    sentences.append(f"Starting elsewhere is assumed to cost {price} a node and {delay}.")
    if not fleet.checkpoints_follow:
        sentences.append("A job that has run stays in its cluster, unless you add `--checkpoints-follow`.")
    if any(outage.spells for outage in world.outages):
        sentences.append(
            "Outages are assumed, not Azure's own, and results vary a lot with them: try `--outages seed=1`."
        )
    else:
        sentences.append("No zone runs out of VMs here; to see what that adds, try `--outages regular_down=0.2`.")
    return " ".join(filter(None, [*sentences, setting.price_caveat]))


def worth_text(setting: Setting, change: Change) -> str:
    return worth_of_regions(other_clusters(setting), change)


def regions_fields(setting: Setting, change: Change | None) -> dict[str, object]:
    """For JSON. `change` is from home alone to the fleet."""
    if setting.fleet is None:
        return {}
    clusters = {each.name: each.region for each in setting.world.clusters}
    worth = change_fields(change) if change else {}
    return {"regions": {"clusters": clusters, **worth, "caveat": caveat_of(setting)}}
