"""The loop of every `mezzo train` command: epochs, evaluation and the summary."""

import argparse
import math
import time

import numpy as np

import mezzo
from mezzo.cli.train import job
from mezzo.cli.train.divergence import DivergenceError
from mezzo.cli.train.run_folder import RunFolder
from mezzo.cli.train.run_log import RunLog
from mezzo.cli.train.trainer import Progress, Random, Trainer

_SPLIT_NAMES = {"valid": "validation", "test": "test"}


def random_for(seed: int, epoch: int, *position: int) -> Random:
    """Depends on nothing that came before, so a resumed run draws the same data."""
    return np.random.default_rng([seed % 2**64, epoch, len(position), *position])


def _total_steps(options: argparse.Namespace, default_epochs: int, per_epoch: int) -> int:
    if options.steps and not options.epochs:
        return int(options.steps)
    total: int = (options.epochs or default_epochs) * per_epoch
    return min(options.steps or total, total)


def _as_text(scores: dict[str, float]) -> str:
    return ", ".join(
        f"{name.replace('_', ' ')} {value:.{2 if abs(value) >= 1 else 4}f}"
        for name, value in scores.items()
    )


@mezzo.no_grad()
def _evaluate(
    trainer: Trainer, log: RunLog, split: str, limit: int | None, after_epoch: int | None = None
) -> dict[str, float]:
    whole = trainer.held_out.get(split)
    if not whole or not job.leads():
        return {}
    batches = whole[:limit]
    trainer.model.eval()
    scores = trainer.evaluate(batches) if after_epoch else trainer.evaluate_at_end(batches)
    trainer.model.train()
    when = f"epoch {after_epoch}: " if after_epoch else ""
    part = f" (first {len(batches)} batches)" if len(batches) < len(whole) else ""
    log.say(f"{when}{_SPLIT_NAMES[split]} {_as_text(scores)}{part}")
    for name, value in scores.items():
        # Only a perfect reconstruction has an infinite score that is no failure.
        if not math.isfinite(value) and (name, value) != ("psnr", math.inf):
            raise DivergenceError(f"the {_SPLIT_NAMES[split]} {name.replace('_', ' ')} is {value}")
    return {f"{split}_{name}": value for name, value in scores.items()}


def fit(trainer: Trainer, folder: RunFolder, default_epochs: int) -> None:
    """Trains from the folder's checkpoint, if it has one, and leaves the model in eval mode.

    Of several ranks, only the first returns.
    """
    options = folder.options
    if folder.saved:
        trainer.load_state_dict(folder.saved)
    plan, planned = trainer.plan(random_for(options.seed, 0)), 0
    total = _total_steps(options, default_epochs, len(plan))
    # A trial of a few steps should not spend longer on evaluation than on training.
    limit = total if total < len(plan) else None

    trainer.model.train()
    start = lap_start = time.monotonic()
    # Steps a second in the fastest epoch, as the first also compiles and tunes.
    lap_first, speed = folder.steps_done, 0.0
    with folder.open(total) as log:
        for done in folder.steps(total, log, trainer.state_dict):
            epoch, position = divmod(done, len(plan))
            if epoch != planned:
                plan, planned = trainer.plan(random_for(options.seed, epoch)), epoch
            if epoch > 0 and position == 0:
                log.sync()
                speed = max(speed, (done - lap_first) / (time.monotonic() - lap_start))
                _evaluate(trainer, log, "valid", limit, after_epoch=epoch)
                lap_first, lap_start = done, time.monotonic()
            trainer.follow_schedule(Progress(done, total, epoch + 1))
            place = (position,) if job.leads() else (position, job.rank())
            log.add(trainer.train_on(plan[position], random_for(options.seed, epoch, *place)))
        job.leave()

        speed = max(speed, (folder.steps_done - lap_first) / (time.monotonic() - lap_start))
        results = trainer.speeds(speed) if speed else {}
        if results:
            log.say(f"fastest epoch: {_as_text(results)}")
        for split in _SPLIT_NAMES:
            results |= _evaluate(trainer, log, split, limit)
        skipped = trainer.scaler.skipped_steps()
        if 2 * skipped > folder.steps_done:
            log.say(
                f"note: {skipped} of {folder.steps_done} steps overflowed in fp16 and changed "
                "nothing. Train for longer, so that the loss scale settles, or use --precision bf16"
            )
        results |= {"steps": folder.steps_done, "skipped_steps": skipped}
        log.summarise(results | {"seconds": round(time.monotonic() - start, 1)})
        log.say(f"Results are in {folder.path}")
    trainer.model.eval()
