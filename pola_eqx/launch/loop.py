"""The host's loop around the compiled programs: update, score, save."""

import time

from pola_eqx.console import progress, say
from pola_eqx.launch.devices import highest_on_any_host
from pola_eqx.launch.programs import Programs
from pola_eqx.launch.recorder import Recorder
from pola_eqx.launch.start import Start
from pola_eqx.launch.stopping import Requests, Signals, StoppedError, catching
from pola_eqx.named import HostArrays
from pola_eqx.runs.checkpoint import Checkpoint
from pola_eqx.runs.folder import METRICS
from pola_eqx.runs.metrics import scored_updates

_SHOWN_IN_PROGRESS = ("self_play", "vs_always_defect")


class TrainingLoop:
    """Trains a batch of runs that all keep the schedule of `start`, from the state `arrays`.

    Every host runs the loop, and only the main one has `recorders`.
    """

    def __init__(
        self,
        start: Start,
        programs: Programs,
        arrays: HostArrays,
        recorders: list[Recorder],
        compile_seconds: float,
    ) -> None:
        self._start, self._experiment = start, start.run.experiment
        self._programs, self._layout, self._recorders = programs, programs.layout, recorders
        self._update = start.checkpoint.update if start.checkpoint else 0
        self._last_update = self._experiment.schedule.updates
        self._state = self._layout.put(arrays)
        self._health = {name: arrays[name] for name in ("failed", "update")}
        self._compile_seconds, self._update_seconds = compile_seconds, 0.0
        self._began = self._saved_at = time.monotonic()
        self._latest_scores = "not scored yet"

    def run(self, signals: Signals) -> list[Checkpoint]:
        """Train to the end, and return each recorder's last checkpoint.

        Raises `StoppedError`, after saving, if one of `signals` asks it to stop.
        """
        if self._start.checkpoint:
            say(f"Resuming from update {self._update}.")
        with catching(signals) as requests, progress(self._update, self._last_update) as report:
            if self._lacks_first_scores():
                self._score(learned={})
            while self._update < self._last_update and self._has_sound_seeds():
                learned = self._train_one_update()
                if self._experiment.is_scored(self._update):
                    self._score(self._layout.get(learned))
                report(self._update, self._latest_scores)
                if self._update < self._last_update:
                    self._save_or_stop_if_due(requests)
            checkpoints = self._save()
        if stop_signal := highest_on_any_host(requests.stop_signal):
            raise StoppedError(stop_signal, self._update)
        return checkpoints

    def _lacks_first_scores(self) -> bool:
        if self._start.checkpoint is None:
            return True
        # A run that is told to end where it stopped may not have been scored there.
        metrics = self._start.run.folder / METRICS
        return self._update == self._last_update and self._update not in scored_updates(metrics)

    def _has_sound_seeds(self) -> bool:
        return not self._health["failed"].any(axis=1).all()

    def _train_one_update(self) -> dict:
        """Returns the learner's metrics, which stay on the devices until they are wanted."""
        began = time.monotonic()
        self._state, learned = self._programs.update(self._state)
        self._health = self._layout.get({name: self._state[name] for name in self._health})
        self._update_seconds += time.monotonic() - began
        self._update += 1
        for recorder in self._recorders:
            recorder.report_failures(self._health)
        return learned

    def _score(self, learned: HostArrays) -> None:
        scores = self._layout.get(self._programs.score(self._state))
        for recorder in self._recorders:
            recorder.log(self._update, scores | learned, self._health)
        self._latest_scores = ", ".join(
            f"{name} {scores[name].mean():.3f}" for name in _SHOWN_IN_PROGRESS if name in scores
        )

    def _save_or_stop_if_due(self, requests: Requests) -> None:
        is_time = time.monotonic() - self._saved_at >= self._experiment.output.checkpoint_seconds
        stop_signal = highest_on_any_host(requests.stop_signal)
        if stop_signal or highest_on_any_host(int(is_time or requests.save)):
            requests.save = False
            self._save()
        if stop_signal:
            raise StoppedError(stop_signal, self._update)

    def _save(self) -> list[Checkpoint]:
        seconds = {
            "compile": self._compile_seconds,
            "train": time.monotonic() - self._began,
            "update": self._update_seconds,
        }
        arrays = self._layout.get(self._state)
        checkpoints = [each.save(self._update, arrays, seconds) for each in self._recorders]
        self._saved_at = time.monotonic()
        return checkpoints
