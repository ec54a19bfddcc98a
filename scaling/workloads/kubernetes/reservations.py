"""Reserves room for pods that the scheduler has not tried yet, so that it is neither counted twice nor removed."""

from collections import Counter
from collections.abc import Iterable, Sequence

from scaling.planner.scheduling.fit import FitChecker
from scaling.planner.scheduling.spreading import NodeIndex, Placer, Trial, place_in_turns
from scaling.workloads.kubernetes.occupancy import Room
from scaling.workloads.kubernetes.pods import Pod
from scaling.workloads.kubernetes.shapes import PodShapes


class RoomReservations:
    def __init__(self, shapes: PodShapes, rooms: Iterable[Room]) -> None:
        self._shapes = shapes
        # Nodes that stay anyway come first.
        open_rooms = (room for room in rooms if room.is_open)
        self._rooms = sorted(open_rooms, key=lambda room: not (room.running or room.pins or room.host.system))
        self._start_over()

    def make_room(self, pods: Sequence[Pod]) -> bool:
        """Takes room for all of the pods, or for none."""
        shapes = [self._shapes.of(pod)[0] for pod in pods]
        for shape in shapes:
            if id(shape) not in self._placers:
                self._placers[id(shape)] = self._index.placer(shape, self._trial.place)
        placers = [self._placers[id(shape)] for shape in shapes]
        # By first fit, pods that come one at a time would leave hosts behind, which then hold a spread's ceiling down.
        is_placed = len(placers) == 1 and placers[0].place_on_emptiest()
        stuck = [] if is_placed else place_in_turns(Counter(placers))
        if stuck and self._trial.placement:
            self._trial.undo()
            self._start_over()
        for room, _, _ in self._trial.keep():
            if not (room.running or room.pins):
                room.pins.append(f"pod {pods[0].id} may be about to start there")
        return not stuck

    def _start_over(self) -> None:
        self._index, self._trial = NodeIndex(FitChecker(), self._rooms), Trial[Room]()
        self._placers: dict[int, Placer[Room]] = {}
