"""Runs a search's trials. Only this process writes the study, and each trial's jobs resume as a sweep's do."""

import logging
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from hydra.core.utils import JobStatus
from omegaconf import OmegaConf
from pydantic import PositiveInt, ValidationError

from pipeline.app.config import as_stored, compose, resolved
from pipeline.app.sweeps.launching import jobs_at_once
from pipeline.app.sweeps.winner import announce_winner
from pipeline.common import cluster
from pipeline.common.files import cut_lines, hold_lock
from pipeline.errors import UserError, missing_extra
from pipeline.reporting.jobs import PRUNED, SweepJob
from pipeline.runs.folder import Run
from pipeline.runs.identity import NO_EFFECT_KEYS, flat_settings, is_within
from pipeline.runs.sweep_folder import SweepFolder, typed_values
from pipeline.seeding import derive
from pipeline.settings import Settings, describe_invalid

try:
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage
    from optuna.study import StudyDirection
    from optuna.trial import FrozenTrial, TrialState

    from pipeline.app.sweeps.space import Space
except ImportError:
    raise missing_extra("search", "optuna") from None

PRUNING = "++callbacks.pruning._target_=pipeline.callbacks.pruning.Pruning"
RANDOM_TRIALS = 5  # before the sampler begins to learn from the scores
MOST_DRAWS = 200  # to find settings that have not been tried
MOST_FAILURES = 3  # if no trial has succeeded yet, the command is most likely wrong


class Options(Settings):
    n_trials: PositiveInt
    n_jobs: PositiveInt
    seed: int
    prune: bool


class NoLock:
    """Stands in for the journal's lock file, which a kill would leave behind. The search holds a lock of its own."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def search(sweeper: Any, arguments: list[str], given: dict[str, Any]) -> None:
    try:
        options = Options(**given)
    except ValidationError as error:
        raise UserError(describe_invalid(error, "hydra.sweeper.")) from None
    if cluster.place().size > 1:
        raise UserError("A search must start as one process. To give each trial several ranks, use a launcher.")
    optuna.logging.set_verbosity(logging.ERROR)
    folder = SweepFolder(Path(sweeper.config.hydra.sweep.dir).absolute())
    space = Space(arguments, list(OmegaConf.select(sweeper.config, "study.over", default=[])))
    with ExitStack() as stack:
        running = Search(sweeper, folder, space, options)
        folder.folder.mkdir(parents=True, exist_ok=True)
        if not hold_lock(folder.lock, stack):
            raise UserError(f"Another search is running in {folder.folder}. Wait for it, or choose another folder.")
        running.run()


class Search:
    def __init__(self, sweeper: Any, folder: SweepFolder, space: Space, options: Options) -> None:
        from pipeline.app.job import Job

        self.sweeper = sweeper
        self.folder = folder
        self.space = space
        self.options = options
        self.fixed = [*space.fixed, "resume=auto", *[PRUNING] * options.prune]
        # The settings of a trial that is the same in every start stand for the whole search.
        first = {key: _first_value(distribution) for key, distribution in space.distributions.items()}
        example = space.jobs(first)[0]
        self.swept = list(typed_values(example))
        values = resolved(compose(*space.fixed, *example))
        job = Job.of(values)
        if not job.has_model:
            raise UserError("A search needs a score, so it cannot have model=none.")
        if {"task", "best_metric", "best_mode"} & set(self.swept):
            raise UserError("A search needs one metric for all trials, so it cannot vary the task or best_metric.")
        self.criterion = job.monitor.criterion(job.task)
        if self.criterion["metric"] == "val_loss" and any(is_within(key, ["task"]) for key in self.swept):
            raise UserError("The task's keys may change what val_loss measures. Name another metric in best_metric.")
        settings = flat_settings(as_stored(values))
        self.identity = {key: str(value) for key, value in settings.items() if not is_within(key, NO_EFFECT_KEYS)}
        self.identity |= space.texts
        self.identity["the searched keys"] = str(sorted(space.distributions))
        self.identity["the parts"] = str([key.rpartition(".")[0] for key in sorted(self.identity) if "_target_" in key])
        self.identity["the repeats"] = str(space.repeats)

    def run(self) -> None:
        study = self._open_study()
        self.folder.write_plan(self.swept, [], search=[])
        launcher = self.sweeper.config.hydra.launcher
        at_once = max(self.options.n_jobs, jobs_at_once(self.sweeper.config) if "n_jobs" in launcher else 1)
        errors: list[BaseException] = []
        while trials := self._next_trials(study, at_once, len(errors)):
            errors += self._run_trials(study, trials)
            if len(errors) >= MOST_FAILURES and not _with_state(study, TrialState.COMPLETE):
                break
        if not _with_state(study, TrialState.COMPLETE):
            raise errors[0]
        best = study.best_trial
        runs = [Run(self.folder.folder / name) for name in best.user_attrs["jobs"]]
        chosen = self.space.jobs(best.params)[0][: len(best.params)]
        said = announce_winner(
            self.folder, chosen, runs, len(_with_state(study, TrialState.COMPLETE, TrialState.PRUNED))
        )
        self.folder.write_plan(self.swept, [], search=said)

    def _open_study(self) -> optuna.Study:
        """Opens the folder's study, or begins one. Raises if its trials were for other settings."""
        cut_lines(self.folder.journal, lambda line: True)
        storage = JournalStorage(JournalFileBackend(str(self.folder.journal), NoLock()))  # type: ignore[arg-type]
        direction = StudyDirection.MINIMIZE if self.criterion["is_error"] else StudyDirection.MAXIMIZE
        study = optuna.create_study(storage=storage, study_name="search", direction=direction, load_if_exists=True)
        before = study.user_attrs.get("settings", {})
        if not before or not Run.all_under(self.folder.folder):
            optuna.delete_study(study_name="search", storage=storage)  # it has nothing to lose
            study = optuna.create_study(storage=storage, study_name="search", direction=direction)
            study.set_user_attr("settings", self.identity)
        elif changed := [key for key, value in self.identity.items() if before.get(key, value) != value]:
            raise UserError(
                f"This is not the search in {self.folder.folder}: {changed[0]} was {before[changed[0]]}, and is now "
                f"{self.identity[changed[0]]}. Undo that, or choose another hydra.sweep.dir."
            )
        return study

    def _next_trials(self, study: optuna.Study, most: int, failures: int) -> list[FrozenTrial]:
        """Returns the trials that were left unfinished, and new ones, up to `most`."""
        done = len(_with_state(study, TrialState.COMPLETE, TrialState.PRUNED))
        # Until a trial has succeeded, failures of earlier starts do not count, since their cause may be mended.
        done += sum("failed" in trial.user_attrs for trial in study.trials) if done else failures
        for trial in _with_state(study, TrialState.RUNNING):
            if trial.params.keys() != self.space.distributions.keys():  # a kill came while it was being drawn
                study.tell(trial.number, state=TrialState.FAIL)
        count = min(most, self.options.n_trials - done)
        while len(_with_state(study, TrialState.RUNNING)) < count and self._draw_new_trial(study, most > 1):
            pass
        return _with_state(study, TrialState.RUNNING)[: max(count, 0)]

    def _draw_new_trial(self, study: optuna.Study, beside_others: bool) -> bool:
        """Begins a trial with settings that have not been tried. Returns False if it finds none."""
        # Until a trial has succeeded, a failed one may be tried again.
        has_succeeded = bool(_with_state(study, TrialState.COMPLETE))
        tried = [trial.params for trial in _counted(study) if has_succeeded or trial.state != TrialState.FAIL]
        if len(tried) >= self.space.size:
            return False
        for attempt in range(MOST_DRAWS):
            # Seeding each draw makes a continued search draw what an unbroken one would have.
            seed = derive(self.options.seed, len(_counted(study)), attempt) % 2**32
            learning = optuna.samplers.TPESampler(
                n_startup_trials=RANDOM_TRIALS, seed=seed, constant_liar=beside_others
            )
            study.sampler = optuna.samplers.RandomSampler(seed) if attempt else learning
            trial = study.ask(self.space.distributions)
            if trial.params not in tried:
                return True
            study.tell(trial, state=TrialState.FAIL)
        return False

    def _run_trials(self, study: optuna.Study, trials: list[FrozenTrial]) -> list[BaseException]:
        """Runs the trials' jobs, and tells the study their scores. Returns an error for each trial that failed."""
        jobs = [[*self.fixed, *swept] for trial in trials for swept in self.space.jobs(trial.params)]
        repeats = len(self.space.repeats)
        self.sweeper.validate_batch_is_legal(jobs)
        earlier = sum(trial.number < trials[0].number for trial in _counted(study))
        results = self.sweeper.launcher.launch(jobs, initial_job_idx=earlier * repeats)
        errors = []
        for at, trial in enumerate(trials):
            own = slice(at * repeats, (at + 1) * repeats)
            failures = [result._return_value for result in results[own] if result.status != JobStatus.COMPLETED]
            found = [] if failures else [self._job_of(overrides) for overrides in jobs[own]]
            if found:
                self._require_same_items(study, found)
            scores = [job.score for job in found if job.score is not None]
            handle = optuna.Trial(study, trial._trial_id)  # Optuna has no other way back to a trial of an earlier start
            handle.set_user_attr("jobs", [job.name for job in found])
            if len(scores) == repeats:
                study.tell(trial.number, float(np.mean(scores)))
            elif any(job.status == PRUNED for job in found):
                study.tell(trial.number, state=TrialState.PRUNED)
            else:
                handle.set_user_attr("failed", True)
                study.tell(trial.number, state=TrialState.FAIL)
                errors += failures[:1] or [UserError(f"No trial has a number for {self.criterion['metric']}.")]
        return errors

    def _require_same_items(self, study: optuna.Study, jobs: list[SweepJob]) -> None:
        digests = [job.validated_on for job in jobs]
        if "validated on" not in study.user_attrs:
            study.set_user_attr("validated on", digests)
        if study.user_attrs["validated on"] != digests:
            raise UserError(
                f"Job {jobs[0].name} was validated on other items than the first trial, so they cannot be ranked. "
                "Put the data back as it was, or search in another hydra.sweep.dir, with no key that changes the split."
            )

    def _job_of(self, overrides: list[str]) -> SweepJob:
        """Finds the run that these overrides have made or resumed."""
        wanted = {key: text for key, text in typed_values(overrides).items() if key in self.swept}
        runs = [(run.read_record()["starts"][-1], run) for run in Run.all_under(self.folder.folder)]
        matches = [
            (start["time"], run) for start, run in runs if wanted.items() <= typed_values(start["overrides"]).items()
        ]
        run = max(matches, key=lambda match: match[0])[1]
        return SweepJob(str(run.folder.relative_to(self.folder.folder)), wanted, run)


def _with_state(study: optuna.Study, *states: TrialState) -> list[FrozenTrial]:
    return study.get_trials(deepcopy=False, states=states)


def _counted(study: optuna.Study) -> list[FrozenTrial]:
    """Returns the trials, without the draws that were thrown away."""
    return [trial for trial in study.trials if trial.state != TrialState.FAIL or "failed" in trial.user_attrs]


def _first_value(distribution: Any) -> Any:
    return distribution.choices[0] if hasattr(distribution, "choices") else distribution.low
