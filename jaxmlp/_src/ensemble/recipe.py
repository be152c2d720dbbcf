"""The default ensemble.

A team is one kind of member, trained once on every fold. A short trial trains one team of each
kind; the main stage trains more teams of the kinds that blended best, and longer if they were
still improving; and a last stage learns the noise. All three run the same compiled program.
"""

import time
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmlp._src.base import checks, trees
from jaxmlp._src.base.keys import generator
from jaxmlp._src.base.types import Key
from jaxmlp._src.ensemble import calibration as calibrate
from jaxmlp._src.ensemble.blend import apportion, blend
from jaxmlp._src.ensemble.data import Data
from jaxmlp._src.ensemble.ensemble import Ensemble, Origin, assemble, held_out_guess
from jaxmlp._src.ensemble.kinds import KINDS, draw_members
from jaxmlp._src.ensemble.new_cases import for_new_cases
from jaxmlp._src.ensemble.outputs import HeldOut, held_out_outputs
from jaxmlp._src.ensemble.plain import with_likelihood
from jaxmlp._src.ensemble.reach import measure_reach
from jaxmlp._src.ensemble.target import CLASSES, REAL
from jaxmlp._src.model.likelihoods import Gaussian, Heteroscedastic, StudentT
from jaxmlp._src.model.wave_network import Traits, WaveNetwork, wave_outputs
from jaxmlp._src.optimizers.soap import Soap
from jaxmlp._src.training import hosts, setup
from jaxmlp._src.training.problem import Model, Problem
from jaxmlp._src.training.run import marks_for
from jaxmlp._src.training.scheduler import fresh_state, schedule
from jaxmlp._src.training.splits import Splits
from jaxmlp._src.training.stopping import Status
from jaxmlp._src.training.supervisor import Supervisor

FOLDS = 8
MODEL = Model(wave_outputs, lambda params, strengths: 0 * params.scales[0])  # Soap decays weights


class Budget(NamedTuple):
    batch_size: int
    trial_steps: int
    main_steps: int  # shared among the teams of the main stage
    teams: int


def budget_for(cases: int, splits: int, effort: float) -> Budget:
    thousands = min(max(cases, 900), 100_000) / 1000
    more = max(FOLDS / splits, 1)  # with few splits, the same time buys more teams
    return Budget(
        batch_size=256 if cases > 2000 else 128 if cases > 128 else 64,
        trial_steps=max(round(200 * thousands**0.4 * min(effort, effort**0.5)), 10),
        main_steps=round(1500 * thousands**0.7 * effort * more),
        teams=max(round(3 * effort**0.5 * more), 1),
    )


class Teams(NamedTuple):
    """Members lie team by team, with splits varying fastest."""

    members: WaveNetwork
    kinds: np.ndarray  # (teams,) names
    sound: np.ndarray  # (teams,): no member diverged
    peak: np.ndarray  # (teams,): how far through training the best step came, on average
    f: np.ndarray  # (teams, judged cases, outputs), out of fold


@dataclass(frozen=True)
class Trainer:
    splits: Splits
    judged: np.ndarray  # the rows on which teams are compared and the noise is fitted
    batch_size: int
    key: Key
    supervisor: Supervisor

    def train(self, data: Data, members: WaveNetwork, steps: int, stage: str) -> Any:
        count, dtype, likelihood = (
            trees.length(members),
            trees.float_type(members),
            data.schema.likelihood,
        )
        # A check reads every case: keep that to about a twentieth of the work.
        check_every = -(-steps // int(np.clip(0.15 * steps * self.batch_size / len(data.x), 6, 25)))
        optimizer = Soap(steps)
        problem = Problem(
            *setup.cast_settings((likelihood, optimizer, ()), count, dtype),
            *setup.weighted_data(
                data.cases(),
                likelihood,
                data.schema.outputs,
                self.splits,
                data.weights,
                count,
                self.batch_size,
                dtype,
            ),
            limits=setup.limits_for(steps, check_every, None, optimizer, True),
            marks=marks_for([steps], 0, steps, check_every),
            seed=generator(self.key, stage).integers(2**32, dtype=np.uint32),
            model=MODEL,
            batch_size=self.batch_size,
        )
        return schedule(problem, fresh_state(problem, members), self.supervisor, stage)

    def teams(self, data: Data, kinds: list[str], steps: int, stage: str) -> Teams:
        count = len(self.splits)
        state = self.train(
            data,
            draw_members(generator(self.key, f"{stage} starts"), kinds, count, data),
            steps,
            stage,
        )
        progress = jax.tree.map(lambda values: values.reshape(len(kinds), count), state.progress)
        f = []
        for team in np.arange(len(kinds) * count).reshape(-1, count):
            outputs = self.held_out(trees.take(state.best, team), data, self.judged)
            f.append(outputs.mean(np.ones(count)))
        sound = (progress.status != Status.DIVERGED).all(axis=1)
        return Teams(
            state.best, np.array(kinds), sound, progress.best_step.mean(axis=1) / steps, np.array(f)
        )

    def held_out(self, members: WaveNetwork, data: Data, rows: Any = slice(None)) -> HeldOut:
        split_of = np.arange(trees.length(members)) % len(self.splits)
        offset = None if data.offset is None else data.offset[rows]
        return held_out_outputs(
            members, split_of, self.splits.validation[:, rows] > 0, data.x[rows], offset
        )

    def shares(self, data: Data, teams: Teams) -> np.ndarray:
        if not teams.sound.any():
            raise FloatingPointError(
                "Every kind of network diverged. Check the likelihood, the offset and extreme "
                "targets; or pass hidden= with an optimizer of smaller step size."
            )
        shares, rows = np.zeros(len(teams.kinds)), self.judged
        rng, likelihood = generator(self.key, "blend"), data.schema.likelihood
        shares[teams.sound] = blend(
            rng, likelihood, teams.f[teams.sound], data.y[rows], data.weights[rows]
        )
        return shares


def fit_default(
    data: Data, splits: Splits, effort: float, key: Key, supervisor: Supervisor
) -> Ensemble:
    checks.positive("effort", effort)
    # A variance output trained from the first step costs accuracy, so the noise comes last.
    always_vary = isinstance(data.schema.likelihood, Heteroscedastic)
    if always_vary:
        offset = None if data.offset is None else data.offset[:, : data.y.shape[1]]
        data = replace(with_likelihood(data, Gaussian()), offset=offset)

    budget, held_out = budget_for(len(data.x), len(splits), effort), splits.validation > 0
    judged = generator(key, "judged").permutation(np.flatnonzero(held_out.any(axis=0)))
    trainer = Trainer(
        splits, np.sort(judged[: calibrate.MOST_CASES]), budget.batch_size, key, supervisor
    )
    teams, shares, training = _train_teams(data, trainer, budget)

    kept = np.flatnonzero(np.repeat(shares, len(splits)))
    members, weights = trees.take(teams.members, kept), np.repeat(shares, len(splits))[kept]
    outputs = trainer.held_out(members, data)
    leaders = trees.take(teams.members, np.argmax(shares) * len(splits) + np.arange(len(splits)))
    calibration = _calibrate(
        data, training, trainer, outputs, weights, leaders, budget, always_vary
    )

    blended = {name: shares[teams.kinds == name].sum() for name in KINDS}
    ranked = sorted(blended.items(), key=lambda item: -item[1])
    facts = {"blend": ", ".join(f"{share:.0%} {name}" for name, share in ranked if share)}
    if calibration.noise is not None:
        facts["noise"] = (
            "varies with the input" if calibration.noise.slopes[1:].any() else "constant"
        )
    if not supervisor.seconds_left():
        facts["unfinished"] = "training was cut short"
    origin = Origin(data.digest, data.rows, held_out, kept % len(splits))
    ensemble = assemble(data, members, weights, origin, outputs, calibration, facts)
    if calibration.noise is None or calibrate.given_scale(data.schema.likelihood) is not None:
        return ensemble
    noise = for_new_cases(calibration.noise, ensemble, data, splits, judged[:2000])
    return replace(ensemble, _calibration=replace(calibration, noise=noise))


def _train_teams(data: Data, trainer: Trainer, budget: Budget) -> tuple[Teams, np.ndarray, Data]:
    """The teams, their shares, and `data` with the likelihood that they were trained on."""
    likelihood, supervisor = data.schema.likelihood, trainer.supervisor
    # What counts as an outlier depends on the scale, which the trial then estimates.
    find_scale = isinstance(likelihood, StudentT) and likelihood.scale is None
    if isinstance(likelihood, StudentT) and find_scale:
        data = with_likelihood(data, replace(likelihood, scale=np.full(data.y.shape[1], 0.3)))

    began = time.monotonic()
    trial = trainer.teams(data, list(KINDS), budget.trial_steps, "trying kinds")
    shares = trainer.shares(data, trial)
    if not (seconds := supervisor.seconds_left()):
        return trial, shares, data
    if isinstance(likelihood, StudentT) and find_scale:
        rows = trainer.judged
        rough = calibrate.plain_calibration(
            likelihood, trial.f, shares[:, None], data.y[rows], data.weights[rows]
        )
        data = with_likelihood(data, replace(likelihood, scale=calibrate.constant_scale(rough)))

    main_steps = budget.main_steps
    if supervisor.checkpoint is None:  # a resumed call must plan the same steps
        pace = hosts.largest(time.monotonic() - began)[0] / (len(KINDS) * budget.trial_steps)
        main_steps = int(min(main_steps, 0.85 * seconds / pace))
    # Where the trial overfitted, longer schedules would too, so the steps go to more teams.
    teams = budget.teams * (1 if shares @ trial.peak > 0.6 else 2)
    teams = min(teams, max(main_steps // budget.trial_steps, 1))
    kinds = [str(trial.kinds[i]) for i in apportion(shares, teams)]
    main = trainer.teams(data, kinds, max(main_steps // teams, 1), "training")
    both = trees.concatenate([trial, main])
    return both, trainer.shares(data, both), data


def _calibrate(
    data: Data,
    training: Data,
    trainer: Trainer,
    outputs: HeldOut,
    weights: np.ndarray,
    leaders: WaveNetwork,
    budget: Budget,
    always_vary: bool,
) -> calibrate.Calibration:
    likelihood, rows = data.schema.likelihood, trainer.judged
    evidence = (
        likelihood,
        outputs.f[:, rows],
        outputs.weights(weights)[:, rows],
        data.y[rows],
        data.weights[rows],
    )
    if isinstance(likelihood, CLASSES):
        return calibrate.fit_temperature(*evidence)
    if not isinstance(likelihood, REAL) or calibrate.given_scale(likelihood) is not None:
        return calibrate.plain_calibration(*evidence)

    networks = guess = None
    if trainer.supervisor.seconds_left():
        held_out = outputs.weights(weights).sum(axis=0)[:, None] > 0
        residuals = np.where(held_out, data.y - outputs.mean(weights), np.nan)
        networks = _noise_networks(training, trainer, residuals, leaders, budget.trial_steps)
        guess = held_out_guess(networks, trainer.splits.validation[:, rows] > 0, data.x[rows])
    noise = calibrate.fit_noise(*evidence, guess, always_vary)
    return calibrate.Calibration(
        noise=replace(noise, networks=networks if noise.slopes[3].any() else None),
        reach=measure_reach(trees.take(leaders, np.array([-1])), data.x, leaders.phases.shape[1]),
    )


def _noise_networks(
    data: Data, trainer: Trainer, residuals: np.ndarray, leaders: WaveNetwork, steps: int
) -> WaveNetwork:
    """One network per split for the log size of the out-of-fold residuals.

    Each starts from the leading team's member, whose features already know the table.
    """
    sizes = np.abs(residuals)
    # The floor keeps lucky hits from dominating the logs.
    logs = np.log(sizes + 0.2 * np.median(np.ma.masked_invalid(sizes).compressed()) + 1e-12)
    centre = np.ma.masked_invalid(logs).mean(axis=0).filled(0)
    y = np.where(np.isnan(data.y), np.nan, np.nan_to_num(logs - centre))
    data = replace(data, y=y, offset=None if data.offset is None else np.zeros_like(data.offset))

    traits = Traits(*leaders.traits[0])._replace(step_size=0.005, dropout=0.2)
    start = replace(
        leaders,
        weights=(*leaders.weights[:-1], 0 * leaders.weights[-1]),
        biases=(*leaders.biases[:-1], 0 * leaders.biases[-1]),
        traits=np.full_like(leaders.traits, traits),
    )
    return trainer.train(data, start, steps, "learning the noise").best
