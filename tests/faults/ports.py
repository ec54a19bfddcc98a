"""AKS and storage as a history has them: faults strike their calls, and the checks look on."""

from scaling.aks.api import AksError
from scaling.runtime.recovery import open_state
from scaling.runtime.stored_state import state_blob
from scaling.store import names
from tests.direct_aks import DirectAks
from tests.rig import CLUSTER, Rig


class FaultyAks(DirectAks):
    def __init__(self, history, resource_id):
        super().__init__(history.rig.aks, resource_id, history.around)
        self._history = history

    def get_cluster(self):
        history, cluster = self._history, super().get_cluster()
        if history.rig.now < history.stale_until:
            profiles = [{"name": pool["name"], **pool["properties"]} for pool in history.stale_pools]
            cluster["properties"]["agentPoolProfiles"] = profiles
        return cluster

    def list_pools(self):
        history = self._history
        pools = super().list_pools()
        if history.rig.now < history.stale_until:
            history.spend.blinded()
            return history.stale_pools
        history.spend.pools_were_listed()
        return pools

    def list_machines(self, pool):
        machines = super().list_machines(pool)
        self._history.spend.machines_were_listed(pool)
        return machines

    def _call(self, method, path, body=None, headers=None):
        history = self._history
        if method == "GET":
            try:
                return super()._call(method, path, body, headers)
            except AksError:
                history.spend.blinded()
                raise
        history.promises.check_that_the_intent_is_stored(path)
        with history.around(f"AKS {method}", True):
            history.promises.before_write(method, path, body)
            wanted = history.promises.wanted()

            def write():
                history.promises.around_write(
                    path, body, wanted, lambda: history.plain._call(method, path, body, headers)
                )

            if method == "PUT":
                history.write_now_or_late(write)
            else:
                write()
            return None


class WatchedRig(Rig):
    # The checks look at the state several times a round, so a whole blob is unpacked only once.
    _whole_blob = _unpacked = None

    @property
    def state(self):
        """As `poolcast status` would find it, whatever is wrong with storage."""
        around, self.memory.around = self.memory.around, None
        data = self.storage.blobs.read(names.STATE_CONTAINER, state_blob(CLUSTER))
        if not data or data != self._whole_blob:
            self._unpacked, loss = open_state(self.storage.tables, CLUSTER, self.resource_id, data, self.now)
            self._whole_blob = None if loss else data
        self.memory.around = around
        return self._unpacked
