"""The host's loop around the compiled programs: update, score, keep, save."""

import dataclasses
import signal
import time

import jax
import numpy as np
from jaxtyping import Bool

from pola_eqx.core.console import log, progress
from pola_eqx.core.nans import is_debugging
from pola_eqx.core.state_dict import HostArrays
from pola_eqx.errors import StoppedError, TrackerError
from pola_eqx.evaluation.score_names import Score
from pola_eqx.launch.devices import highest_on_any_host
from pola_eqx.launch.programs import Programs, Updated
from pola_eqx.launch.recorder import Recorder
from pola_eqx.launch.start import Start
from pola_eqx.launch.stopping import Requests, Signals, catching
from pola_eqx.runs.checkpoint import Checkpoint
from pola_eqx.runs.computation import Arrays
from pola_eqx.runs.folder import METRICS
from pola_eqx.runs.metrics import LEARNS, rows_by_update

_SHOWN_IN_PROGRESS = ("self_play", "vs_always_defect")
# Tiny updates are made many to a call. The host still sees signals and reports progress this often.
_SECONDS_A_CALL = 0.1


@dataclasses.dataclass(eq=False)
class RunSlot:
    """One run in a batch: its `replicas`, and on the main host its `recorder` and `checkpoint`."""

    replicas: slice
    recorder: Recorder | None = None
    checkpoint: Checkpoint | None = None


class TrainingLoop:
    """Trains a batch of runs that all keep the schedule of `start`, from the state `arrays`.

    Every host runs the loop. A run that a hook stops is recorded no further, though its replicas
    stay in the program until the others end.
    """

    def __init__(
        self,
        start: Start,
        programs: Programs,
        arrays: HostArrays,
        slots: list[RunSlot],
        compile_seconds: float,
    ) -> None:
        self._start, self._experiment = start, start.run.experiment
        self._programs, self._layout, self._going = programs, programs.layout, list(slots)
        self._update = start.checkpoint.update if start.checkpoint else 0
        self._last_update = self._experiment.schedule.updates
        self._state = self._layout.put(arrays)
        self._health = {name: arrays[name] for name in ("failed", "update")}
        # The latest update of which all is recorded, and its state.
        self._recorded: tuple[int, Arrays] | None = None
        self._compile_seconds, self._update_seconds = compile_seconds, 0.0
        # The first update does not wait for the scorer, but is recorded after the first scores.
        self._made_ahead: tuple[Updated, float] | None = None
        self._updates_a_call = 1  # until one has been timed
        self._began = self._saved_at = time.monotonic()
        self._latest_scores, self._scored_at = "not scored yet", None

    def run(self, signals: Signals) -> None:
        """Train to the end, and leave each slot with its last checkpoint.

        Raises `StoppedError`, after saving, if one of `signals` asks it to stop.
        """
        if self._start.checkpoint:
            log(f"Resuming from update {self._update}.")
        try:
            with catching(signals) as requests:
                self._train(requests)
        except (KeyboardInterrupt, TrackerError) as error:
            # Where Ctrl-C is caught, an interrupt is the second one, which asks not to wait.
            if isinstance(error, TrackerError) or signal.SIGINT not in signals.stop:
                self._save_what_is_recorded()
            raise
        if stop_signal := highest_on_any_host(requests.stop_signal):
            raise StoppedError(stop_signal, self._update)

    def _train(self, requests: Requests) -> None:
        with progress(self._update, self._last_update) as report:
            if self._programs.scorer_can_wait and self._goes_on():
                self._made_ahead = self._timed_updates(1)
                log(f"update {self._update + 1}/{self._last_update} is made. Compiling scores ...")
            self._compile_the_rest()
            if self._lacks_first_scores():
                self._score(learned={})
            self._keep_if_due()
            self._recorded = self._update, self._state
            while self._goes_on():
                learned = self._train_until_something_is_due()
                scores = self._score(learned) if self._experiment.is_scored(self._update) else None
                self._keep_if_due()
                if scores is not None:
                    self._stop_where_hooks_say(scores)
                self._recorded = self._update, self._state
                report(self._update, self._progress_note())
                if self._update < self._last_update and self._going:
                    self._save_or_leave_if_due(requests)
            self._save(self._going)

    def _progress_note(self) -> str:
        if self._scored_at in (None, self._update):
            return self._latest_scores
        return f"{self._latest_scores} at update {self._scored_at}"

    def _compile_the_rest(self) -> None:
        """Not beside an update, whose seconds would then count the compiler's work."""
        began = time.monotonic()
        self._programs.wait()
        seconds = time.monotonic() - began
        self._compile_seconds, self._began = self._compile_seconds + seconds, self._began + seconds

    def _timed_updates(self, count: int) -> tuple[Updated, float]:
        began = time.monotonic()
        updated = jax.block_until_ready(self._programs.update(self._state, count))
        return updated, time.monotonic() - began

    def _lacks_first_scores(self) -> bool:
        if self._start.checkpoint is None:
            return True
        # A run that is told to end where it stopped may not have been scored there.
        metrics = self._start.run.folder / METRICS
        return self._update == self._last_update and self._update not in rows_by_update(metrics)

    def _recorders(self) -> list[Recorder]:
        return [slot.recorder for slot in self._going if slot.recorder]

    def _goes_on(self) -> bool:
        return self._update < self._last_update and any(
            self._is_finite()[slot.replicas].any() for slot in self._going
        )

    def _is_finite(self) -> Bool[np.ndarray, " replica"]:
        return ~np.asarray(self._health["failed"].any(axis=1))

    def _train_until_something_is_due(self) -> Arrays:
        """Returns the last update's metrics, which stay on the devices until they are wanted."""
        output = self._experiment.output
        periods = filter(None, (self._experiment.evaluation.every, output.keep_every))
        count = min(
            self._updates_a_call,
            self._last_update - self._update,
            *(period - self._update % period for period in periods),
        )
        updated, seconds = self._made_ahead or self._timed_updates(count)
        (self._state, learned, made, played), self._made_ahead = updated, None
        were_finite = self._is_finite()
        health = {name: self._state[name] for name in ("failed", "update")}
        self._health = self._layout.get(health | {"made": made, "played": played})
        self._update_seconds += seconds
        affordable = min(_SECONDS_A_CALL, output.checkpoint_seconds) * count / max(seconds, 1e-6)
        self._updates_a_call = highest_on_any_host(max(1, int(affordable)))
        # That is `count`, unless the last sound seed failed on the way.
        self._update += int(max(self._health["made"][slot.replicas].max() for slot in self._going))
        rounds = self._health["played"].astype(float) * self._programs.rounds_unit
        for recorder in self._recorders():
            recorder.add_cost(rounds, seconds * self._layout.devices_a_replica)
        if (were_finite != self._is_finite()).any():
            arrays = self._layout.get(self._state)
            for recorder in self._recorders():
                recorder.report_failures(arrays)
        return learned

    def _score(self, learned: Arrays) -> Arrays:
        """Write the update's rows, and return their columns as the devices hold them."""
        scores = self._programs.score(self._state)
        values = self._layout.get(columns := scores | learned)
        if is_debugging():
            arrays = self._layout.get(self._state)
            for recorder in self._recorders():
                recorder.check_scores(arrays, {name: values[name] for name in scores})
        for recorder in self._recorders():
            recorder.log(self._update, values, self._health)
        self._scored_at = self._update
        learns = np.ravel(values.get(LEARNS, 1)) > 0  # of all seeds, as in some they may die out
        self._latest_scores = ", ".join(
            f"{name} {Score(name).over_agents(values[name].ravel(), learns):z.3f}"
            for name in _SHOWN_IN_PROGRESS
            if name in values
        )
        return columns

    def _keep_if_due(self) -> None:
        every = self._experiment.output.keep_every
        if every and self._update % every == 0:
            arrays = self._layout.get(self._state)
            for recorder in self._recorders():
                recorder.keep(self._update, arrays, self._seconds())

    def _stop_where_hooks_say(self, scores: Arrays) -> None:
        # A last update that is scored only for being the last would not be in a longer run.
        if not self._programs.can_stop or self._update % self._experiment.evaluation.every:
            return
        is_done, is_finite = self._programs.stop(self._state, scores), self._is_finite()
        for slot in list(self._going):
            answers = is_done[slot.replicas][is_finite[slot.replicas]]
            if answers.size and answers.all():
                self._going.remove(slot)
                self._save([slot], stopped=True)
                if slot.recorder:
                    log(f"A hook stopped {slot.recorder.run.folder} at update {self._update}.")

    def _save_or_leave_if_due(self, requests: Requests) -> None:
        is_time = time.monotonic() - self._saved_at >= self._experiment.output.checkpoint_seconds
        stop_signal = highest_on_any_host(requests.stop_signal)
        if stop_signal or highest_on_any_host(int(is_time or requests.save)):
            requests.save = False
            self._save(self._going)
            self._saved_at = time.monotonic()
        if stop_signal:
            raise StoppedError(stop_signal, self._update)

    def _save_what_is_recorded(self) -> None:
        # The other hosts know nothing of this one's exception, and would not join in a save.
        if self._recorded is None or jax.process_count() > 1:
            return
        self._update, self._state = self._recorded
        self._save(self._going)
        log(f"Saved at update {self._update}. The run can be resumed from there.")

    def _seconds(self) -> dict[str, float]:
        return {
            "compile": self._compile_seconds,
            "train": time.monotonic() - self._began,
            "update": self._update_seconds,
        }

    def _save(self, slots: list[RunSlot], stopped: bool = False) -> None:
        seconds = self._seconds()
        arrays = self._layout.get(self._state)
        for slot in slots:
            if slot.recorder:
                slot.checkpoint = slot.recorder.save(self._update, arrays, seconds, stopped)
