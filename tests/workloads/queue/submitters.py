"""Submitters that wait for their answers, on a `Rig`: the real `Ticket`, with the rig's storage and clock."""

from scaling.client import Ticket
from scaling.store.names import ANSWERS_CONTAINER
from scaling.workloads.queue.messages import Message


def request(rig, job_id, **fields):
    """Look with `ticket.poll()` and `ticket.wait_for_move(0)`, which never sleep."""

    def send(message):
        rig.send(Message.checked({"at": rig.now, **message}).text())

    def read(name):
        return rig.memory.contents[ANSWERS_CONTAINER].get(name, (None,))[0]

    ticket = Ticket({"job_id": job_id, **fields}, send, read, rig.clock.now)
    ticket.submit()
    return ticket
