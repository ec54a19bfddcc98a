"""For submitters: tell Poolcast about jobs.

client = JobClient.from_account("mystorage")
client.submit("run-41", name="finetune", gpus=4)
client.started("run-41", ["aks-gpu-12345678-vmss000001"])
client.finished("run-41")

With `client.request(...).wait()` in place of `submit`, Poolcast says when and where to start the job.
"""

from catalog.errors import InputError
from scaling.client.jobs import JobClient
from scaling.client.tickets import Ticket
from scaling.workloads.queue.answers import Answer

__all__ = ["Answer", "InputError", "JobClient", "Ticket"]
